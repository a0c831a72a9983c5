// Ties each control with a data-key to that key of the store, and goes to the section in `view`.
import { byId } from "dom";
import { get, refresh, set, watch } from "store";

/** `shown(key)` is what a control shows, and `resets(key)` what else changes with it. */
export function start({ shown = get, resets = () => ({}) } = {}) {
  const controls = [...document.querySelectorAll("[data-key]")];
  for (const control of controls) {
    const { key } = control.dataset;
    const view = control.closest("section")?.id ?? get("view");
    control.autocomplete = "off"; // or the browser would put back what it held before
    control.oninput = () =>
      set({ ...resets(key), view, [key]: control.value }, control.type === "search" ? key : null);
  }
  watch(null, () => controls.forEach((control) => show(control, shown(control.dataset.key))));
  refresh();
  history.scrollRestoration = "manual";
  goToView();
  addEventListener("hashchange", goToView);
  addEventListener("click", ({ target }) => {
    if (target.closest("a")?.href === location.href) goToView();
  });
}

function show(control, value) {
  // An address may come from the page of another run.
  if (control.options && ![...control.options].some((option) => option.value === value)) {
    control.add(new Option(value, value));
  }
  if (control.value !== value) control.value = value;
}

function goToView() {
  const section = byId(get("view"));
  if (!section) return scrollTo(0, 0);
  const opened = [...section.querySelectorAll("details[open] > summary")].at(-1);
  section.scrollIntoView();
  opened?.parentNode.scrollIntoView({ block: "nearest" });
  (opened ?? section.querySelector("h2"))?.focus({ preventScroll: true });
}
