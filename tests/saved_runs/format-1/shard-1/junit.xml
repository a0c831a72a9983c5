<?xml version="1.0" encoding="utf-8"?>
<testsuites name="torch-conform" tests="5" failures="0" errors="1" skipped="2" time="0.280">
<testsuite name="torch-conform" tests="5" failures="0" errors="1" skipped="2" time="0.280">
<properties>
<property name="name" value="sim"/>
<property name="type" value="sim"/>
<property name="chip" value="simulated card"/>
<property name="driver" value="None"/>
<property name="torch" value="2.13.0+cpu"/>
<property name="torch_commit" value="cf30153c4c131c8164ee7798e5022d810682e2cb"/>
<property name="torch_libraries" value="c93b9100"/>
<property name="triton" value="3.7.1"/>
<property name="python" value="3.11.7"/>
<property name="suite" value="0.1.0+517277b5"/>
<property name="back_ends" value="{}"/>
<property name="flags" value="{'TORCH_CONFORM_SIM_FAULTS': 'clamp_loses_nan,crash,missing_operators,cpu_fallback'}"/>
</properties>
<testcase classname="suites/operators/test_operators.py" name="test_layouts[clamp-float32]" time="0.0679"/>
<testcase classname="suites/operators/test_operators.py" name="test_layouts[nn.functional.max_pool2d-float32-backward]" time="0.1358"><error type="crash" message="the process was killed by SIGABRT (Aborted) at test_operators.py:42 [steady]">Fatal Python error: Aborted

Current thread 0x00007fe7c28fe6c0 (most recent call first):
  File "/src/torch-conform/harness/torch_conform/sim/planting.py", line 100 in crash
  File "crash", line 1 in &lt;module&gt;
  File "/src/torch-conform/harness/torch_conform/sim/planting.py", line 140 in fire
  File "/src/torch-conform/harness/torch_conform/sim/planting.py", line 180 in _run_with
  File "/src/torch-conform/harness/torch_conform/sim/kernel.py", line 106 in _launch
  File "/src/torch-conform/harness/torch_conform/sim/kernel.py", line 77 in __call__

Thread 0x00007fe7f99e7b80 (most recent call first):
  File "/usr/lib/python3.11/site-packages/torch/autograd/graph.py", line 979 in _engine_run_backward
  File "/usr/lib/python3.11/site-packages/torch/autograd/__init__.py", line 594 in grad
  File "/src/torch-conform/harness/torch_conform/operators/expected.py", line 97 in add_gradients
  File "/src/torch-conform/harness/torch_conform/operators/trial.py", line 133 in execute
  File "/src/torch-conform/harness/torch_conform/operators/trial.py", line 82 in check
  File "/src/torch-conform/harness/torch_conform/operators/checks.py", line 72 in _check_all
  File "/src/torch-conform/harness/torch_conform/operators/checks.py", line 90 in check_placements
  File "/src/torch-conform/suites/operators/test_operators.py", line 42 in test_layouts</error></testcase>
<testcase classname="suites/operators/test_operators.py" name="test_special_values[clamp-float32]" time="0.0486"><skipped type="fail" message="known failure: clamp loses NaN">/src/torch-conform/suites/operators/test_operators.py:84: in test_special_values
    checks.check_every_form(subject, hostile.special_values(subject))
/usr/lib/python3.11/contextlib.py:158: in __exit__
    self.gen.throw(typ, value, traceback)
E   AssertionError: nan at the first place of operand 0: the result: 1 of 185 elements are wrong; worst at [0, 0]: got -1.5, expected nan
E   call: clamp(float32[5, 37], min=-1.5, max=2.25)</skipped></testcase>
<testcase classname="suites/operators/test_operators.py" name="test_special_values[cos-float32]" time="0.0"><skipped type="skip" message="its operator is not declared as supported"></skipped></testcase>
<testcase classname="suites/operators/test_operators.py" name="test_special_values[nn.functional.max_pool2d-float32]" time="0.0275"/>
</testsuite>
</testsuites>
