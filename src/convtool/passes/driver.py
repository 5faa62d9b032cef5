"""Applies rules until none matches. A sweep is linear in the number of nodes."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

from convtool.graph.infer import infer_node
from convtool.graph.ir import Graph, Node, Tensor, Variable, rewire
from convtool.graph.order import tidy
from convtool.graph.pattern import ANY, Match
from convtool.graph.sizes import is_static
from convtool.passes.rule import Declined, Replacement, Rule, Site, Target, require

MOST_SWEEPS = 12
MOST_REWRITES_PER_NODE = 2000  # far above any real expansion; stops required rules in a circle
MOST_OPTIONAL_REWRITES_PER_NODE = 20  # past this they go in circles, and the stage does without
IS_STRICT = False  # for tests: circles are an error
_VISITED = object()
_NO_MATCH_YET = Match()


def rewrite(graph: Graph, rules: Iterable[Rule], target: Target | None = None) -> Counter[str]:
    """Changes `graph` in place, and counts the rewrites by rule. Earlier rules go first."""
    driver = _Driver(list(rules), target or Target())
    tidy(graph)
    driver.allowance = MOST_OPTIONAL_REWRITES_PER_NODE * (sum(1 for _ in graph.walk()) + 10)
    for _ in range(MOST_SWEEPS):
        before = driver.counts.total()
        driver.sweep(graph)
        if driver.counts.total() == before:
            break
        tidy(graph)
    return driver.counts


class _Driver:
    def __init__(self, rules: list[Rule], target: Target) -> None:
        self.rules, self.target = rules, target
        self.by_kind: dict[str, list[Rule]] = {}
        self.counts: Counter[str] = Counter()
        self.allowance = 0  # of optional rewrites

    def rules_for(self, kind: str) -> list[Rule]:
        if kind not in self.by_kind:
            self.by_kind[kind] = [rule for rule in self.rules if rule.pattern.roots & {kind, ANY}]
        return self.by_kind[kind]

    def count(self, rule: Rule, fresh: list[Node]) -> None:
        self.counts[rule.name] += 1
        self.allowance += MOST_OPTIONAL_REWRITES_PER_NODE * len(fresh) if rule.required else -1
        if self.allowance < 0:
            if IS_STRICT:
                raise RuntimeError(f"rewrites do not settle: {self.counts.most_common(3)}")
            # The graph is valid after every rewrite, so stopping is harmless.
            self.rules, self.by_kind = [rule for rule in self.rules if rule.required], {}

    def sweep(self, graph: Graph) -> None:
        """Visits nodes in order, and new nodes at once, so that one rewrite feeds the next."""
        pending = graph.nodes[::-1]
        visited: dict[Node, None] = {}
        memory = {_VISITED: visited}
        budget = MOST_REWRITES_PER_NODE * (len(pending) + 100)
        while pending:
            node = pending.pop()
            if not node.outputs:
                continue
            if node.scope is not graph:
                node.scope = graph
            infer_node(node)
            fresh = self.visit(node, memory)
            if fresh is None:
                for body in node.bodies:
                    self.sweep(body)
                visited[node] = None
                continue
            pending += [node, *reversed(fresh)]
            if (budget := budget - 1) < 0:
                raise RuntimeError(f"rewrites do not settle: {self.counts.most_common(3)}")
        graph.nodes = list(visited)

    def visit(self, node: Node, memory: dict) -> list[Node] | None:
        """The new nodes, if a rule rewrote this one."""
        for rule in self.rules_for(node.kind):
            if node.has_notes:
                node.notes.pop(rule.name, None)
            for match in rule.pattern.match(node.output, _NO_MATCH_YET):
                if not rule.required and _is_broken(match, rule):
                    continue
                site = Site(node, _origin(match, node), self.target, memory)
                try:
                    replacements = _attempt(rule, match, site)
                except Declined as refusal:
                    node.notes[rule.name] = str(refusal)
                    replacements = {}
                if replacements:
                    _replace(replacements, site)
                    self.count(rule, site.nodes)
                    return site.nodes
                for unused in site.nodes:
                    unused.detach()
        return None


def _is_broken(match: Match, rule: Rule) -> bool:
    """A rule for certain operators relies on their operands fitting together."""
    return any(node.problem for node in match.nodes) and ANY not in rule.pattern.roots


def _origin(match: Match, node: Node) -> Sequence[str]:
    if len(match.inner) < 2:
        return node.origin
    matched = (*reversed(match.inner), node)
    return list(dict.fromkeys(name for part in matched for name in part.origin))


def _attempt(rule: Rule, match: Match, site: Site) -> dict[Variable, Tensor]:
    leak = match.leak(site.node)  # before the rule adds consumers of its own
    result = rule.function(site, *map(match.captures.get, rule.parameters))
    if result is None:
        return {}
    require(leak is None, f"'{leak and leak.name}' is also needed elsewhere")
    replacements = _by_output(site.node, result)
    for old, new in replacements.items():
        require(not old.producer or old.producer.is_beside(site.node), "a subgraph reads it")
        require(_can_stand_for(new, old), "the result would have another shape or type")
    # An output of the graph may need an Identity to give it its name.
    node = site.node
    if node.kind == "Identity" and node.output.is_output and not site.nodes:
        return replacements if _can_be_renamed(replacements[node.output], site) else {}
    return replacements


def _by_output(node: Node, result: Replacement) -> dict[Variable, Tensor]:
    if isinstance(result, Mapping):
        return dict(result)
    results = result if isinstance(result, Sequence) else [result]
    given = {old: new for old, new in zip(node.outputs, results, strict=False) if new is not None}
    for old in node.outputs:
        require(old in given or not old.is_used, f"its output '{old.name}' is used too")
    return given


def _can_stand_for(new: Tensor, old: Variable) -> bool:
    """Catches, for all rules at once, a constant operand that broadcasts the result."""
    if new.dtype is not None and old.dtype is not None and new.dtype != old.dtype:
        return False
    if new.shape is None or old.shape is None:
        return True
    pairs = zip(new.shape, old.shape, strict=False)
    return new.rank == old.rank and all(a == b for a, b in pairs if is_static((a, b)))


def _can_be_renamed(tensor: Tensor, site: Site) -> bool:
    is_local = tensor.producer in site.nodes or tensor.producer in site.memory[_VISITED]
    return is_local and not tensor.is_output


def _replace(replacements: dict[Variable, Tensor], site: Site) -> None:
    replaced = [old.producer for old in replacements if old.producer]
    renamed: dict[Tensor, Tensor] = {}
    for old, new in replacements.items():
        is_fresh = new not in renamed and new.producer in site.nodes
        new = renamed.get(new, new)
        if not old.is_output and not is_fresh:
            rewire(old, new)
            continue
        if not _can_be_renamed(new, site):
            new = site.Identity(new)
        # The old tensor lives on with a new producer, so that it keeps its name and its facts.
        before, after = old.producer, new.producer
        assert before is not None and after is not None and isinstance(new, Variable)
        before.outputs[before.outputs.index(old)] = Variable(old.name, old.dtype, old.shape)
        after.outputs[after.outputs.index(new)] = old
        after.inferred_from = None
        rewire(new, old)
        renamed[new] = old
    _drop_dead([*replaced, *site.nodes])


def _drop_dead(suspects: list[Node]) -> None:
    """Done at once, so that the next match sees the true number of consumers."""
    while suspects:
        node = suspects.pop()
        if node.outputs and not any(tensor.is_used for tensor in node.outputs):
            suspects += [tensor.producer for tensor in node.reads if tensor.producer]
            node.detach()
