"""Random damage to a model's files: to their bytes, and to fields that still parse."""

import json

from convtool.converters.paddle.messages import ProgramDesc

NUMBERS = [0, 1, 2, 3, -1, -2, 7, -9, 1000, 2**20, 2**31 - 1, -(2**31)]
ODDITIES = [*NUMBERS, 2**70, 0.5, float("nan"), float("inf"), "", "x", None, True, [], [[]], {}]


def damage(folder, random):
    (graph,) = (path for path in folder.iterdir() if path.suffix in (".json", ".pdmodel"))
    if random.random() < 0.2:
        path = random.choice([graph, folder / "model.pdiparams"])
        path.write_bytes(_damaged_bytes(path.read_bytes(), random))
    elif graph.suffix == ".json":
        graph.write_text(json.dumps(_damaged_json(json.loads(graph.read_text()), random)))
    else:
        graph.write_bytes(_damaged_message(ProgramDesc.FromString(graph.read_bytes()), random))


def _damaged_bytes(content, random):
    place = random.randrange(len(content))
    rest = b"" if random.random() < 0.2 else content[place + random.randrange(2) :]
    return content[:place] + random.randbytes(1) + rest


def _places(value):
    for key in value if isinstance(value, dict) else range(len(value)):
        if key not in ("OA", "DA", "QA"):
            yield value, key
            if isinstance(value[key], dict | list):
                yield from _places(value[key])


def _damaged_json(document, random):
    places = list(_places(document))
    numbers = [(h, k) for h, k in places if type(h[k]) in (int, float) or k == "#"]
    holder, key = random.choice(random.choice([places, numbers, numbers]))
    kin = [h[k] for h, k in places if k == key and not isinstance(h[k], dict | list)]
    if random.random() < 0.15:
        del holder[key]
    else:
        holder[key] = random.choice(random.choice([ODDITIES, NUMBERS, kin or NUMBERS]))
    return document


def _damaged_message(program, random):
    block = random.choice([block for block in program.blocks if block.ops and block.variables])
    op, other = random.choice(block.ops), random.choice(block.ops)
    tensor = random.choice(block.variables).type.dense.tensor
    lists = [block.ops, op.inputs, op.outputs, op.attributes, tensor.dims]
    kind = random.randrange(8)
    if kind == 0 and (items := random.choice(lists)):
        del items[random.randrange(len(items))]
    elif kind == 1:
        op.type = other.type
    elif kind == 2 and op.inputs:
        random.choice(op.inputs).variables[:] = [random.choice(block.variables).name]
    elif kind == 3:
        tensor.dtype = random.choice([0, 2, 3, 4, 5, 6, 21, 23, 99])
    elif kind == 4:
        tensor.dims.insert(0, random.choice(NUMBERS))
    for attribute in op.attributes if kind > 4 else ():
        if random.random() < 0.3:
            attribute.int = attribute.long = attribute.block = random.choice(NUMBERS)
            attribute.float, attribute.bool = random.choice(NUMBERS), not attribute.bool
            if attribute.ints:
                attribute.ints[random.randrange(len(attribute.ints))] = random.choice(NUMBERS)
    return program.SerializeToString()
