
// The flame graph: callers above their callees, heaviest on the left.

const ROW = 20;
// Browsers refuse taller canvases. Zooming in shows what lies deeper.
const MOST_ROWS = 500;

// Native code is warm or grey, and guest code is cool, by tier.
function family({ origin, tier }) {
  if (origin === "guest") {
    if (tier === null) return { label: "guest", hue: 180, saturation: 45 };
    return { label: `guest, tier ${tier}`, hue: [212, 135, 262, 90][tier % 4], saturation: 55 };
  }
  if (origin === "program") return { label: "native", hue: 28, saturation: 78 };
  if (origin === "interpreter") return { label: "interpreter", hue: 52, saturation: 48 };
  if (origin === "library") return { label: "standard library", hue: 30, saturation: 16 };
  return { label: "note", hue: 0, saturation: 0 };
}

function cssValue(name) {
  return getComputedStyle(document.documentElement).getPropertyValue(name).trim();
}

// `shade`, from -1 to 1, tells neighbours of one family apart.
function colour(frame, lightness, shade = 0) {
  const { hue, saturation } = family(frame);
  return `hsl(${hue + 7 * shade} ${saturation}% ${lightness + 4 * shade}%)`;
}

// The name with as many leading modules as fit.
function label(context, name, room) {
  const fits = text => context.measureText(text).width <= room;
  let text = name.length > 400 ? name.slice(-400) : name;
  while (!fits(text) && text.includes("::")) text = text.slice(text.indexOf("::") + 2);
  if (fits(text)) return text;
  text = text.slice(0, Math.floor(room / 5));
  while (text && !fits(`${text}…`)) text = text.slice(0, -1);
  return text && `${text}…`;
}

// The boxes of `zoomed`, of its nearest callers, and of all its callees that are a pixel wide.
function layOut(tree, zoomed, width) {
  const boxes = [], firstDepth = Math.max(0, zoomed.depth - MOST_ROWS / 5);
  for (let node = zoomed.parent; node && node.depth >= firstDepth; node = node.parent) {
    boxes.push({ node, x: 0, width, row: node.depth - firstDepth, isContext: true });
  }
  const unvisited = [{ node: zoomed, x: 0, width, row: zoomed.depth - firstDepth }];
  while (unvisited.length) {
    const box = unvisited.pop();
    boxes.push(box);
    let x = box.x;
    for (const node of box.row + 1 < MOST_ROWS ? tree.childrenOf(box.node) : []) {
      const childWidth = width * node.weight / zoomed.weight;
      if (childWidth < 1) break;
      unvisited.push({ node, x, width: childWidth, row: box.row + 1 });
      x += childWidth;
    }
  }
  return boxes;
}

function paint(canvas, boxes, width, isMatch) {
  const height = ROW * boxes.reduce((rows, box) => Math.max(rows, box.row + 1), 0);
  const scale = Math.min(devicePixelRatio, 3);
  canvas.width = width * scale;
  canvas.height = height * scale;
  canvas.style.height = `${height}px`;
  const context = canvas.getContext("2d");
  context.scale(scale, scale);
  context.font = "12px system-ui, sans-serif";
  context.textBaseline = "middle";
  const lightness = Number(cssValue("--lightness")), ink = cssValue("--text"), panel = cssValue("--panel");
  for (const { node: { frame }, x, width: boxWidth, row, isContext } of boxes) {
    const isFaded = isContext || (isMatch && !(frame && isMatch(frame)));
    context.globalAlpha = isFaded ? 0.35 : 1;
    context.fillStyle = frame ? colour(frame, lightness, (frame.index * 7 % 5) / 2 - 1) : panel;
    context.fillRect(x, row * ROW, boxWidth - (boxWidth > 3 ? 1 : 0), ROW - 1);
    if (boxWidth > 28) {
      context.globalAlpha = isFaded ? 0.6 : 1;
      context.fillStyle = ink;
      context.fillText(label(context, frame ? frame.name : "all", boxWidth - 10), x + 5, row * ROW + ROW / 2);
    }
  }
}
