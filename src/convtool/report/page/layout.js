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
  const labels = [], links = [];
  for (const node of slice.nodes) graph.setNode(`${node.index}`, { ...BOX });
  for (const to of slice.nodes) {
    for (const from of to.reads.slice(-MOST_WIRES)) {
      const key = isNear(from, to) ? `${from.index}` : `${from.index} for ${to.index}`;
      if (!graph.hasNode(key)) labels.push(graph.setNode(key, { ...FAR_BOX, from }).node(key));
      graph.setEdge(key, `${to.index}`, {});
      links.push({ from, to, key });
    }
  }
  dagre.layout(graph);

  // A label in the top row, for a node in the last row above, gives way to that node itself.
  const joints = labels.filter(({ from, y }) =>
    from.slice === above && from.y > above.bottom - BOX.height && y < BOX.height);
  const dx = joints.length ? joints[0].from.x - joints[0].x : -graph.graph().width / 2;
  slice.top = above ? above.bottom + (joints.length ? 0 : GAP) : 0;
  slice.bottom = slice.top + graph.graph().height;
  const moved = ({ x, y }) => ({ x: x + dx, y: y + slice.top });
  for (const node of slice.nodes) Object.assign(node, moved(graph.node(`${node.index}`)));
  for (const label of labels) Object.assign(label, moved(label));
  slice.labels = labels.filter((label) => !joints.includes(label));

  const edgeOf = (box, side, towards) => {
    const { width = BOX.width, height = BOX.height } = box;
    return { x: box.x + clamp((towards.x - box.x) / 4, -width / 3, width / 3), y: box.y + (side * height) / 2 };
  };
  slice.wires = links.map(({ from, to, key }) => {
    const start = slice.labels.includes(graph.node(key)) ? graph.node(key) : from;
    const bends = graph.edge(key, `${to.index}`).points.slice(1, -1).map(moved);
    const through = bends.length > 1 ? bends : [];
    return { from, to, points: [edgeOf(start, 1, bends[0]), ...through, edgeOf(to, -1, bends.at(-1))] };
  });
}
