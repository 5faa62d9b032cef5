// The picture. Only the slices in sight are in the document.

const ZOOM = { least: 0.12, most: 2, legible: 0.4 };
const ruler = document.createElement("canvas").getContext("2d");

// The text with its middle left out, so that it fits.
function fitted(text, width, font) {
  ruler.font = `${font} Inter, system-ui, sans-serif`;
  const shortened = (n) => `${text.slice(0, n >> 1)}…${text.slice(text.length - (n - (n >> 1)))}`;
  const full = ruler.measureText(text).width;
  if (full <= width) return text;
  let kept = Math.floor((text.length * width) / full);
  while (kept > 1 && ruler.measureText(shortened(kept)).width > width) kept--;
  return shortened(kept);
}

// Leaves and arrives vertically, and passes smoothly by the bends.
function pathThrough(points) {
  const rises = points.slice(1).map((to, index) => {
    const from = points[index], middle = (from.y + to.y) / 2;
    return `C${from.x},${middle} ${to.x},${middle} ${to.x},${to.y}`;
  });
  return `M${points[0].x},${points[0].y}${rises.join("")}m-3,-5l3,5l3,-5`;
}

class Picture {
  constructor(nodes, page) {
    Object.assign(this, { nodes, page, slices: slicesOf(nodes), placed: 0 });
    Object.assign(this, { x: 0, y: null, zoom: 0.9 }); // the middle of the window
    const placeMore = () => {
      if (this.placeNext()) setTimeout(placeMore);
    };
    setTimeout(placeMore);
  }

  placeNext() {
    if (this.placed === this.slices.length) return false;
    place(this.slices[this.placed], this.slices[this.placed++ - 1]);
    return true;
  }

  goTo(node, onlyIfHidden = false) {
    if (!node?.slice) return;
    while (node.y === undefined) this.placeNext();
    const { clientWidth, clientHeight } = byId("canvas");
    const isInSight = Math.abs(node.y - this.y) * this.zoom < clientHeight / 2 - 80
      && (Math.abs(node.x - this.x) + BOX.width / 2) * this.zoom < clientWidth / 2;
    if (!(onlyIfHidden && isInSight)) Object.assign(this, { x: node.x, y: node.y });
    this.draw();
  }

  pan(dx, dy) {
    this.x += dx / this.zoom;
    this.y += dy / this.zoom;
    this.draw();
  }

  // The point (dx, dy) from the middle of the window stays where it is.
  scale(factor, dx = 0, dy = 0) {
    const before = this.zoom;
    this.zoom = clamp(before * factor, ZOOM.least, ZOOM.most);
    this.pan(dx * (this.zoom / before - 1), dy * (this.zoom / before - 1));
  }

  // For when the colours, the search or the chosen layer have changed.
  repaint() {
    for (const slice of this.slices) slice.element = null;
    this.draw();
  }

  draw() {
    const world = byId("world"), { clientWidth, clientHeight } = byId("canvas");
    const half = clientHeight / 2 / this.zoom;
    const bottom = () => this.slices[this.placed - 1]?.bottom ?? -Infinity;
    const isNew = this.y === null;
    this.y ??= half - 70;
    while (bottom() < this.y + half && this.placeNext());
    this.y = clamp(this.y, 0, Math.max(bottom(), half));
    const inSight = this.slices.slice(0, this.placed)
      .filter((slice) => slice.bottom + GAP > this.y - half && slice.top - 2 * half < this.y);
    const seen = inSight.flatMap((slice) => slice.nodes).filter((n) => Math.abs(n.y - this.y) < half);
    if (seen.length) this.keepInSight(seen, isNew ? 0 : clientWidth / 2 / this.zoom);

    const elements = inSight.map((slice) => (slice.element ??= this.drawSlice(slice)));
    if (elements.length !== world.children.length || elements.some((e, i) => e !== world.children[i]))
      world.replaceChildren(...elements);
    const shift = `translate(${clientWidth / 2},${clientHeight / 2})`;
    world.setAttribute("transform", `${shift} scale(${this.zoom}) translate(${-this.x},${-this.y})`);
    world.classList.toggle("distant", this.zoom < ZOOM.legible);
    this.drawRibbon(seen);
  }

  // A long graph drifts sideways; the window follows, so that scrolling never ends in a void.
  keepInSight(seen, reach) {
    const xs = seen.map((node) => node.x).sort((a, b) => a - b);
    const slack = Math.max(0, reach - BOX.width * 0.6);
    this.x = reach ? clamp(this.x, xs[0] - slack, xs.at(-1) + slack) : sum(seen, "x") / seen.length;
  }

  drawSlice(slice) {
    const chosen = this.page.chosen?.node;
    const wires = slice.wires.map(({ from, to, points }) =>
      svg("path", { class: from === chosen || to === chosen ? "wire chosen" : "wire", d: pathThrough(points) }));
    const labels = slice.labels.map(({ from, x, y, width, height }) => {
      const name = from.row?.name ?? from.port.name;
      const onclick = () => (from.row ? this.page.choose(from.row) : this.goTo(from));
      return svg("g", { class: "far", transform: `translate(${x},${y})`, onclick },
        svg("title", {}, `from ${name}`),
        svg("rect", { x: -width / 2, y: -height / 2, width, height }),
        svg("text", { y: 3.5 }, `↑ ${fitted(name, width - 28, "10.5px")}`));
    });
    return svg("g", {}, wires, labels, slice.nodes.map((node) => this.drawNode(node)));
  }

  drawNode({ row, port, role, x, y }) {
    const transform = `translate(${x - BOX.width / 2},${y - BOX.height / 2})`, room = BOX.width - 20;
    if (port) {
      return svg("g", { class: "node end", transform }, svg("title", {}, `${role} ${port.name}`), svg("rect", BOX),
        svg("text", { class: "op", x: BOX.width / 2, y: 18 }, fitted(port.name, room, "600 12.5px")),
        svg("text", { x: BOX.width / 2, y: 33 }, fitted(`${port.dtype} ${port.shape}`, room, "10.5px")));
    }
    const { colouring, chosen } = this.page, figure = colouring.figure(row);
    const shape = fitted(row.shape, room / 2, "10.5px"), shapeWidth = ruler.measureText(shape).width;
    const classes = `node ${row === chosen ? "chosen" : ""} ${row.matches ? "" : "dim"}`;
    const style = `--tone:${colouring.tone(row)}`;
    return svg("g", { class: classes, transform, style, onclick: () => this.page.choose(row) },
      svg("title", {}, [row.name, row.op, ...row.notes].join("\n")),
      row.isFused && svg("rect", { ...BOX, x: 4, y: 4, class: "behind" }),
      svg("rect", BOX),
      svg("text", { class: "op", x: 10, y: 18 }, fitted(row.op, room - 6.5 * figure.length - 6, "600 12.5px")),
      svg("text", { class: "figure", x: BOX.width - 10, y: 18 }, figure),
      svg("text", { x: 10, y: 33 }, fitted(row.name, room - shapeWidth - 10, "10.5px")),
      svg("text", { x: BOX.width - 10, y: 33, "text-anchor": "end" }, shape),
      row.notes.length > 0 && svg("circle", { r: 5.5, cx: 1, cy: 1 }));
  }

  drawRibbon(seen) {
    const ribbon = byId("ribbon"), pen = ribbon.getContext("2d"), { colouring } = this.page;
    const { clientWidth: width, clientHeight: height } = ribbon, step = height / this.nodes.length;
    Object.assign(ribbon, { width: width * devicePixelRatio, height: height * devicePixelRatio });
    pen.scale(devicePixelRatio, devicePixelRatio);
    for (const { row, index } of this.nodes) {
      if (!row?.matches) continue;
      pen.fillStyle = colouring.tone(row);
      const length = Math.max(2, colouring.weight(row) * (width - 12));
      pen.fillRect(6, index * step, length, Math.max(1, step * 0.75));
    }
    if (!seen.length) return;
    const span = Math.max(4, (seen.at(-1).index + 1 - seen[0].index) * step);
    Object.assign(pen, { fillStyle: "#8882", strokeStyle: getComputedStyle(ribbon).color, lineWidth: 1.5 });
    pen.roundRect(1.5, seen[0].index * step + 1, width - 3, span - 2, 4);
    pen.fill();
    pen.stroke();
  }
}

function listenToPicture(page) {
  const canvas = byId("canvas"), ribbon = byId("ribbon");
  canvas.addEventListener("wheel", (event) => {
    event.preventDefault();
    const unit = event.deltaMode ? 30 : 1, { left, top, width, height } = canvas.getBoundingClientRect();
    if (!event.ctrlKey && !event.metaKey) return page.picture.pan(event.deltaX * unit, event.deltaY * unit);
    const factor = Math.exp(-clamp(event.deltaY * unit, -30, 30) / 120);
    page.picture.scale(factor, event.clientX - left - width / 2, event.clientY - top - height / 2);
  }, { passive: false });
  canvas.onpointerdown = (start) => {
    let last = start;
    canvas.onpointermove = (event) => {
      if (!event.buttons) return void (canvas.onpointermove = null);
      if (last === start && Math.hypot(event.x - start.x, event.y - start.y) < 4) return;
      canvas.setPointerCapture(event.pointerId); // from here on it is a drag, and no click
      page.picture.pan(last.x - event.x, last.y - event.y);
      last = event;
    };
  };
  ribbon.onpointerdown = ribbon.onpointermove = (event) => {
    if (!event.buttons) return;
    const { nodes } = page.picture;
    ribbon.setPointerCapture(event.pointerId);
    page.picture.goTo(nodes[Math.floor(clamp(event.offsetY / ribbon.clientHeight, 0, 0.9999) * nodes.length)]);
  };
  byId("widen").onclick = () => byId("widen").setAttribute("aria-pressed", document.body.classList.toggle("wide"));
  byId("zoom-in").onclick = () => page.picture.scale(1.4);
  byId("zoom-out").onclick = () => page.picture.scale(1 / 1.4);
}
