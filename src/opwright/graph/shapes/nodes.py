"""The facts of one node's outputs, from those of its inputs."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import lru_cache

import onnx
import onnx_ir as ir

from opwright.graph.shapes.contents import contents_of
from opwright.graph.shapes.facts import NOTHING, Fact, Site, Unknown, fact_of_tensor
from opwright.graph.shapes.foreign import Foreign, Objection
from opwright.graph.shapes.rules import RULES
from opwright.graph.shapes.sizes import Size, Symbols, is_unwieldy
from opwright.registry import lookup, store
from opwright.registry.operator import Operator
from opwright.registry.shape_rule import Dim, ShapeContext, TensorInfo, as_shown
from opwright.registry.values import name_of_type, node_label, onnx_type, shape_text
from opwright.rewrite.constants import constant_tensor

# A rule meets these in a malformed node, which is for ONNX Runtime to judge.
_NO_ANSWER = (Unknown, ValueError, TypeError, IndexError, ArithmeticError)


@dataclass(frozen=True)
class Constraint:
    """Two dimensions that must turn out equal at run time."""

    node: str
    first: Dim
    second: Dim


class MalformedNode(ValueError):
    """A standard node that breaks onnx's schema. ONNX Runtime has the last word on it."""


@contextmanager
def naming(node: ir.Node) -> Iterator[None]:
    """Put the node's name in front of what is wrong with it."""
    try:
        yield
    except (TypeError, ValueError) as error:
        kind = TypeError if isinstance(error, TypeError) else ValueError
        made = node.outputs[0].name if node.outputs and not node.name else None
        unnamed = f" that makes {made!r}" if made else ""
        named = kind(f"{node_label(node)}{unnamed}: {error}")
        raise named.with_traceback(error.__traceback__) from None


@lru_cache(maxsize=1024)
def _shared_shape(dims: tuple[Dim, ...]) -> ir.Shape:
    return ir.Shape(dims, frozen=True)


class NodeInference:
    """Only if ``strict`` is a standard node's fault an error."""

    def __init__(self, opsets: Mapping[str, int], strict: bool, names_all: bool = False) -> None:
        self.opsets, self.strict, self.symbols = opsets, strict, Symbols(names_all)
        self.constraints: dict[Constraint, None] = {}
        self._foreign = Foreign(opsets, self.symbols)
        self._spellings: dict[Size, Dim] = {}
        self._forms: set[Hashable] = set()

    def site(self, node: ir.Node, facts: Sequence[Fact | None]) -> Site:
        return Site(node, facts, self.opsets.get("", 0), self.symbols)

    def spelled(self, size: Size) -> Dim:
        if isinstance(size, int):
            return size
        if size not in self._spellings:
            self._spellings[size] = self.symbols.spelled(size)
        return self._spellings[size]

    def show(self, value: ir.Value, dims: Sequence[Dim] | None) -> None:
        value.shape = None if dims is None else _shared_shape(tuple(dims))

    def outputs(self, node: ir.Node, facts: Sequence[Fact | None]) -> list[Fact]:
        if node.op_type == "Constant" and not node.domain and len(node.outputs) == 1:
            tensor = constant_tensor(node.outputs[0])
            return [NOTHING if tensor is None else fact_of_tensor(tensor)]
        operator = store.find_operator(node.domain, node.op_type)
        if operator is not None and operator.schema is not None:
            if self.strict or not operator.is_onnxruntimes:
                with naming(node):
                    return self._registered(node, operator, facts)
            with suppress(TypeError, ValueError):
                operator.schema.check(node)
                if (found := self._registered(node, operator, facts))[0].shape is not None:
                    return found
        try:
            results = self._foreign.infer(node, facts)
        except Objection as objection:
            if not self.strict:
                return []  # at load, judging standard nodes is ONNX Runtime's job
            shapes = ", ".join(shape_text(value) for value in node.inputs if value is not None)
            with naming(node):
                raise ValueError(f"{objection} (its inputs are {shapes})") from None
        return results if node.domain else self._refined(self.site(node, facts), results)

    def require_form(self, node: ir.Node) -> None:
        """Whatever reads a node may then count on its inputs, outputs and kinds of attribute."""
        operator = store.find_operator(node.domain, node.op_type) if node.domain else None
        if operator is not None and operator.schema is not None:
            if operator.is_onnxruntimes and not self.strict:
                return
            with naming(node):
                lookup.schema(node.op_type, node.domain, self.opsets.get(node.domain)).check(node)
            return
        form = (
            node.op_identifier(),
            tuple([value is None for value in node.inputs]),
            len(node.outputs),
            tuple([(name, attribute.type) for name, attribute in node.attributes.data.items()]),
        )
        opset = self.opsets.get(node.domain, 1)
        if form in self._forms or not onnx.defs.has(node.op_type, opset, node.domain):
            return
        try:
            with naming(node):
                schema = lookup.schema(node.op_type, node.domain, opset)
                schema.check_arity(node)
                schema.check_attributes(node)
        except (TypeError, ValueError) as error:
            raise MalformedNode(*error.args) from None
        self._forms.add(form)

    def _refined(self, site: Site, results: list[Fact]) -> list[Fact]:
        if not results or results[0].dtype is None:
            return results
        if rule := RULES.get(site.node.op_type):
            try:
                shape = tuple([self._checked(size) for size in rule(site)])
                results = [Fact(fact.dtype, shape) for fact in results]
            except _NO_ANSWER:
                pass
        try:
            found = zip(results, contents_of(site, results), strict=True)
        except _NO_ANSWER:
            return results
        return [fact if known is None else fact._replace(contents=known) for fact, known in found]

    def _checked(self, size: Size) -> Size:
        if isinstance(size, int):
            if not 0 <= size < 1 << 63:
                raise Unknown
            return size
        return self.symbols.lost() if is_unwieldy(size) else size

    def _registered(
        self, node: ir.Node, operator: Operator, facts: Sequence[Fact | None]
    ) -> list[Fact]:
        sizes: dict[Dim, Size] = {}
        borrowed: dict[Size, str] = {}
        shipped = store.built_in_operator(node.domain, node.op_type)

        def dim(size: Size) -> Dim:
            spelling = self.spelled(size)
            # A name keeps a size's identity through a rule. Users' rules are promised None.
            if not shipped or shipped.shape_rule is not operator.shape_rule:
                spelling = as_shown(spelling)
            elif spelling is None:
                spelling = borrowed.setdefault(size, "?" * (len(borrowed) + 1))
            return spelling if sizes.setdefault(spelling, size) == size else None

        def info(fact: Fact) -> TensorInfo:
            shape = None if fact.shape is None else tuple(map(dim, fact.shape))
            return TensorInfo(name_of_type(fact.dtype) if fact.dtype else None, shape)

        def size(found: Dim) -> Size:
            if isinstance(found, int) and found >= 0:
                return found
            if not isinstance(found, str):
                return self.symbols.new()
            return sizes.setdefault(found, self.symbols.new(found))

        given = [None if fact is None else info(fact) for fact in facts]
        context = ShapeContext(given, operator.attributes_of(node))
        if shipped and shipped.shape_rule is operator.shape_rule:
            context.broadcast_pair = lambda a, b: dim(self.symbols.broadcast(size(a), size(b)))
        inferred = operator.infer(context)
        for pair in context.constraints:
            if set(pair).isdisjoint(borrowed.values()):
                self.constraints[Constraint(node.name or "", *pair)] = None
        return [
            Fact(
                onnx_type(dtype) if dtype else None,
                None if shape is None else tuple(map(size, shape)),
            )
            for dtype, shape in inferred
        ]

    def sibling_type(self, node: ir.Node, index: int) -> ir.DataType | None:
        """The type that an input must have, since the schema ties it to another's."""
        operator = store.find_operator(node.domain, node.op_type)
        if operator is not None and operator.schema is not None:
            if not operator.schema.inputs:
                return None
            kinds = [operator.schema.input_at(i).type for i in range(len(node.inputs))]
        elif onnx.defs.has(node.op_type, self.opsets.get(node.domain, 1), node.domain):
            schema = onnx.defs.get_schema(
                node.op_type, self.opsets.get(node.domain, 1), node.domain
            )
            if not schema.inputs or not all(formal.is_homogeneous for formal in schema.inputs):
                return None
            last = len(schema.inputs) - 1
            kinds = [schema.inputs[min(i, last)].type_str for i in range(len(node.inputs))]
        else:
            return None
        for kind, value in zip(kinds, node.inputs, strict=True):
            if kind == kinds[index] and value is not None and isinstance(value.type, ir.TensorType):
                return value.dtype
        return None
