// Chooses the form of a name that fits.

export const FONT = "13px system-ui, sans-serif";

const ruler = /** @type {CanvasRenderingContext2D} */ (document.createElement("canvas").getContext("2d"));
ruler.font = FONT;

/** No character is narrower, so longer texts need no measuring. */
const NARROWEST_CHARACTER = 3;

/**
 * The longest form that fits. Failing that, the start of a Rust function's own name, or the end of
 * any other name.
 * @param {{ names: string[], ownName: string | null }} func
 * @param {number} room In pixels.
 */
export function fitted({ names, ownName }, room) {
  const most = Math.floor(room / NARROWEST_CHARACTER), shortest = ownName ?? names[names.length - 1];
  const fits = (/** @type {string} */ text) => text.length <= most && ruler.measureText(text).width <= room;
  const whole = [...names, shortest].find(fits);
  if (whole !== undefined) return whole;
  const characters = [...(ownName ? shortest.slice(0, most) : shortest.slice(-most))];
  const part = (/** @type {number} */ count) => (
    ownName ? `${characters.slice(0, count).join("")}…` : `…${characters.slice(-count).join("")}`
  );
  let low = 0, high = characters.length;
  while (low < high) {
    const middle = (low + high + 1) >> 1;
    if (fits(part(middle))) low = middle;
    else high = middle - 1;
  }
  return low > 0 ? part(low) : "";
}
