"""What `torch.jit.script` keeps of Python."""

import torch
from torch import Tensor

from torch_conform import TestCase, run_tests
from torch_conform.testing.marks import torch_has

pytestmark = torch_has("jit.script")


def halve_until_small(x: Tensor, limit: float) -> tuple[Tensor, int]:
    halvings = 0
    while bool(x.max() > limit):
        x = x / 2
        halvings += 1
    return x, halvings


def shifted(x: Tensor, shift: Tensor | None) -> Tensor:
    if shift is not None:
        x = x + shift
    return torch.relu(x)


def clamped(x: Tensor, low: float) -> Tensor:
    return (x * 2).clamp(min=low) * 4


def which_mode(x: Tensor) -> Tensor:
    return x + 1 if torch.jit.is_scripting() else x - 1


class TestScript(TestCase):
    def setUp(self):
        self.x = torch.tensor([-8.0, 2.0, 16.0]).to(self.device)

    def test_is_scripting(self):
        self.assertEqual(torch.jit.script(which_mode)(self.x), [-7, 3, 17])
        self.assertEqual(which_mode(self.x), [-9, 1, 15])

    def test_a_loop_follows_the_data_on_every_call(self):
        scripted = torch.jit.script(halve_until_small)
        for halvings in (2, 2, 2, 0, 5):
            expected = torch.tensor([-8.0, 2.0, 16.0]) / 2**halvings
            self.assertEqual(scripted(self.x, 16 / 2**halvings), (expected, halvings))

    def test_an_optional_argument_may_come_and_go(self):
        scripted = torch.jit.script(shifted)
        for _ in range(3):
            self.assertEqual(scripted(self.x, None), [0, 2, 16])
            self.assertEqual(scripted(self.x, self.x), [0, 4, 32])

    def test_a_scalar_argument_is_not_remembered(self):
        scripted = torch.jit.script(clamped)
        for low in (0.0, 0.0, 0.0, 2.0**-24, -1.0):
            self.assertEqual(scripted(self.x, low), [4 * low, 16, 128], f"with low={low}")

    def test_graph(self):
        scripted = torch.jit.script(shifted)
        self.assertEqual(scripted(self.x, None), [0, 2, 16])
        self.assertExpectedInline(
            scripted.code,
            """\
def shifted(x: Tensor,
    shift: Optional[Tensor]) -> Tensor:
  if torch.__isnot__(shift, None):
    shift0 = unchecked_cast(Tensor, shift)
    x0 = torch.add(x, shift0)
  else:
    x0 = x
  return torch.relu(x0)
""",
        )


if __name__ == "__main__":
    run_tests()
