// Places a graph of any size. dagre's time grows faster than the graph, and it overflows the stack
// on a few thousand layers in a row, so it gets one slice at a time, and the slices are stacked.

const BOX = { width: 232, height: 42 };
const FAR_BOX = { width: 130, height: 18 };
const GAP = 26;
const SLICE = { least: 40, most: 100 };
const LONGEST_WIRE = 60; // in nodes passed; a longer one becomes a label beside its reader
const MOST_WIRES = 24; // into one node; its details list them all

// The rows with a node for each input and output, every node right after what it needs.
function nodesOf(rows, inputs, outputs) {
  const end = (port, role) => ({ port, role, reads: [] });
  const starts = new Map(inputs.map((port) => [port.name, end(port, "input")]));
  const ends = new Map(outputs.map((port) => [port.name, end(port, "output")]));
  const named = new Map(rows.map((row) => [row.name, row]));
  for (const row of rows) row.node = { row, reads: [] };
  for (const row of rows) {
    const taken = row.inputs.map((port) => starts.get(port.name)).filter(Boolean);
    row.node.reads.push(...row.reads.map((other) => other.node), ...new Set(taken));
    for (const port of row.outputs) ends.get(port.name)?.reads.push(row.node);
    if (row.within && !row.readers.length) named.get(row.within)?.node.reads.push(row.node);
  }
  // Kernels that only signal or wait have no tensors, and no place in the picture.
  const drawn = rows.filter((row) => row.inputs.length || row.outputs.length).map((row) => row.node);
  const order = [], entered = new Set();
  const stack = [...ends.values(), ...drawn, ...starts.values()].reverse();
  while (stack.length) {
    const node = stack.at(-1);
    if (entered.has(node)) {
      if (stack.pop().index === undefined) node.index = order.push(node) - 1;
    } else {
      entered.add(node);
      for (const read of node.reads.toReversed()) if (!entered.has(read)) stack.push(read);
    }
  }
  return order;
}

const isNear = (from, to) => Math.abs(to.index - from.index) <= LONGEST_WIRE;

// Cuts where the fewest tensors cross.
function slicesOf(nodes) {
  const reach = nodes.map((node) => node.index);
  for (const node of nodes)
    for (const read of node.reads)
      if (isNear(read, node)) reach[read.index] = Math.max(reach[read.index], node.index);
  const crossing = nodes.map(() => 0);
  reach.forEach((last, first) => { for (let cut = first + 1; cut <= last; cut++) crossing[cut]++; });
  const slices = [];
  for (let start = 0, end; start < nodes.length; start = end) {
    end = Math.min(start + SLICE.most, nodes.length);
    if (end < nodes.length)
      for (let cut = end; cut >= start + SLICE.least; cut--) if (crossing[cut] < crossing[end]) end = cut;
    const slice = { nodes: nodes.slice(start, end) };
    for (const node of slice.nodes) node.slice = slice;
    slices.push(slice);
  }
  return slices;
}

// Gives the slice's nodes, wires and labels their places, below the slice `above`.
function place(slice, above) {
  const graph = new dagre.graphlib.Graph().setGraph({ nodesep: 24, edgesep: 14, ranksep: GAP });
  const entries = [], ends = [];
  slice.wires = [];
  slice.labels = [];
  for (const node of slice.nodes) graph.setNode(`${node.index}`, { ...BOX });
  for (const to of slice.nodes) {
    for (const from of to.reads.slice(-MOST_WIRES)) {
      const isFar = !isNear(from, to) || (from.slice !== slice && from.slice !== above);
      const key = isFar ? `${from.index} for ${to.index}` : `${from.index}`;
      if (isFar) {
        graph.setNode(key, { ...FAR_BOX, from });
        slice.labels.push(graph.node(key));
      } else if (!graph.hasNode(key)) {
        graph.setNode(key, { width: 1, height: 1 }); // where a wire from above comes in
        entries.push([from, graph.node(key)]);
      }
      graph.setEdge(key, `${to.index}`, {});
      ends.push({ from, to, key, isFar });
    }
  }
  dagre.layout(graph);

  const [anchor, entry] = entries.at(-1) ?? [{ x: 0 }, { x: graph.graph().width / 2 }];
  const dx = anchor.x - entry.x, dy = above ? above.bottom + (entries.length ? 0 : GAP) : 0;
  const moved = ({ x, y }) => ({ x: x + dx, y: y + dy });
  for (const node of slice.nodes) Object.assign(node, moved(graph.node(`${node.index}`)));
  for (const label of slice.labels) Object.assign(label, moved(label));
  for (const { from, to, key, isFar } of ends) {
    const start = moved(graph.node(key)), comesIn = !isFar && from.slice !== slice;
    const bends = graph.edge(key, `${to.index}`).points.slice(1, -1).map(moved);
    const beside = (box, point, width) => box.x + clamp((point.x - box.x) / 4, -width / 3, width / 3);
    const first = isFar ? { x: start.x, y: start.y + FAR_BOX.height / 2 }
      : { x: beside(from, comesIn ? start : bends[0], BOX.width), y: from.y + BOX.height / 2 };
    const last = { x: beside(to, bends.at(-1), BOX.width), y: to.y - BOX.height / 2 };
    const through = [...(comesIn ? [start] : []), ...(bends.length > 1 ? bends : [])];
    slice.wires.push({ from, to, points: [first, ...through, last] });
  }
  slice.top = dy;
  slice.bottom = dy + graph.graph().height;
}
