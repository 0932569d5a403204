// Makes elements. Whatever comes from the profile enters the page as a text node.

/** @param {string} id */
export function byId(id) {
  const found = document.getElementById(id);
  if (!found) throw new Error(`the page has no element ${id}`);
  return found;
}

/** @param {string} id */
export function inputById(id) {
  return /** @type {HTMLInputElement} */ (byId(id));
}

/** @param {string} id */
export function selectById(id) {
  return /** @type {HTMLSelectElement} */ (byId(id));
}

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {string} className
 * @param {...(Node | string)} children
 */
export function element(tag, className, ...children) {
  const made = document.createElement(tag);
  if (className) made.className = className;
  made.append(...children);
  return made;
}

/**
 * @param {string} key What tells it from the others, so that it keeps the focus when it is redrawn.
 * @param {() => void} action
 * @param {...(Node | string)} children
 */
export function button(key, action, ...children) {
  const made = element("button", "plain", ...children);
  made.dataset.key = key;
  made.onclick = event => {
    event.stopPropagation();
    action();
  };
  return made;
}

/**
 * Replaces an element's children, and gives the focus to the successor of the one that had it.
 * @param {HTMLElement} parent
 * @param {Node[]} children
 */
export function redraw(parent, children) {
  const focused = document.activeElement;
  const hadFocus = focused instanceof HTMLElement && parent.contains(focused);
  parent.replaceChildren(...children);
  if (hadFocus) {
    const successor = [...parent.querySelectorAll("button")].find(it => it.dataset.key === focused.dataset.key);
    (successor ?? parent).focus({ preventScroll: true });
  }
}

/**
 * A `file:line` that loses its start if it does not fit, and is still copied whole.
 * @param {string} place
 */
export function placeElement(place) {
  return element("div", "place", element("bdi", "", place));
}
