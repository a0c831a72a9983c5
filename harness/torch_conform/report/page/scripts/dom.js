// Text from tests reaches the page only through `append`, which never reads it as markup.

export const byId = (id) => document.getElementById(id);
export const number = (count) => count.toLocaleString("en");

export function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children.filter(Boolean));
  return made;
}

/** Makes the button offer the rest of a list that shows `shown` of `total`. */
export function offerMore(button, shown, total, showUpTo) {
  const next = Math.min(total, Math.max(100, 5 * shown));
  button.hidden = shown >= total;
  button.textContent = next < total ? `Show more of ${number(total)}` : `Show all ${number(total)}`;
  button.onclick = () => showUpTo(next);
}
