"""Arithmetic on vectors: a helper for each operation and type, on packed pairs where the dialect can."""

from collections.abc import Callable, Sequence

from tl_core.backend.printer.code import PRIMARY, Code, call, infix
from tl_core.backend.printer.dialect import Spelling
from tl_core.backend.printer.scalars import TESTS, Scalars
from tl_core.backend.printer.storage import (
    HALVES,
    bit_cast,
    c_type,
    integer,
    lane_of_word,
    lanes_per_word,
    packed_word,
    size_of,
    word_dtype,
)
from tl_core.ir.dtypes import PACKED, computed_as, split_lanes, with_lanes
from tl_core.ir.rounding import Conversion

_ON_ANY_BITS = ("bitand", "bitor", "bitxor", "bitnot")
_SIGN_MASKS = {"neg": Spelling("({0} ^ 0x80008000u)"), "abs": Spelling("({0} & 0x7fff7fffu)")}


def _lanes(value: Code, dtype: str) -> list[Code]:
    scalar, count = split_lanes(dtype)
    if count == 1:
        return [value]
    per_word = lanes_per_word(dtype)
    if per_word == 1:
        return _words(value, dtype)
    return [lane_of_word(word, scalar, position) for word in _words(value, dtype) for position in range(per_word)]


def _words(value: Code, dtype: str) -> list[Code]:
    return [Code(f"{value.text}.w[{index}]") for index in range(split_lanes(dtype)[1] // lanes_per_word(dtype))]


def _returning(dtype: str, parts: Sequence[Code], part_dtype: str) -> str:
    """A statement that returns the vector made of `parts`: its lanes, pairs of them, or its words."""
    word = word_dtype(dtype)
    step = size_of(word) // size_of(part_dtype)
    words = [packed_word(parts[start : start + step], part_dtype, word).text for start in range(0, len(parts), step)]
    per_line = max(100 // (max(map(len, words)) + 2), 1)
    lines = ",\n         ".join(", ".join(words[start : start + per_line]) for start in range(0, len(words), per_line))
    return f"return {{{{{lines}}}}};"


class Vectors(Scalars):
    """Spells operations on values of any number of lanes."""

    def apply(self, operation: str, dtype: str, *args: Code) -> Code:
        scalar, count = split_lanes(dtype)
        if count == 1:
            return super().apply(operation, dtype, *args)
        mask = with_lanes("bool", count)
        dtypes = [mask, dtype, dtype] if operation == "select" else [dtype] * len(args)
        result = mask if operation in TESTS else dtype

        def body(inner: Vectors, *values: Code) -> str:
            pair = inner.table.get((operation, with_lanes(scalar, 2)))
            pair = pair or (_SIGN_MASKS.get(operation) if scalar in HALVES else None)
            word = word_dtype(dtype)
            if pair or (operation in _ON_ANY_BITS and word == "uint32" and scalar not in PACKED):
                columns = zip(*[_words(value, dtype) for value in values])
                words = [inner.spell(pair, *ws) if pair else inner.apply(operation, word, *ws) for ws in columns]
                return _returning(result, words, word)
            lanes = [inner.apply(operation, scalar, *column) for column in zip(*map(_lanes, values, dtypes))]
            return _returning(result, lanes, split_lanes(result)[0])

        return self._helper(f"{operation}_{c_type(dtype)}", result, dtypes, body, args)

    def cast(self, value: Code, source: str, dtype: str) -> Code:
        (old, count), new = split_lanes(source), split_lanes(dtype)[0]
        if count == 1 or source == dtype:
            return super().cast(value, source, dtype)

        def body(inner: Vectors, a: Code) -> str:
            old_pair, new_pair, pair_bits = with_lanes(old, 2), with_lanes(new, 2), f"uint{16 * size_of(new)}"
            if packs := inner.table.get(("cast", old, new_pair)):
                lanes = _lanes(a, source)
                return _returning(dtype, [inner.spell(packs, *two) for two in zip(lanes[::2], lanes[1::2])], pair_bits)
            if converts := inner.table.get(("cast", old_pair, new_pair)):
                pairs = _words(a, source)
                if lanes_per_word(source) == 4:
                    pairs = [lane_of_word(word, "uint16", half) for word in pairs for half in range(2)]
                return _returning(dtype, [inner.spell(converts, pair) for pair in pairs], pair_bits)
            if (old, new) == ("bfloat16", "float32"):  # the high lane of a word is in place already
                halves = [f"{word.text} {part}" for word in _words(a, source) for part in ("<< 16", "& 0xffff0000u")]
                return _returning(dtype, [bit_cast(Code(half), new) for half in halves], new)
            if step := inner._stepping_stone(old, new):
                middle = with_lanes(step, count)
                return f"return {inner.cast(inner.cast(a, source, middle), middle, dtype).text};"
            return _returning(dtype, [inner.cast(lane, old, new) for lane in _lanes(a, source)], new)

        return self._helper(f"{c_type(dtype)}_from_{c_type(source)}", dtype, [source], body, [value])

    def convert(self, source: str, conversion: Conversion, value: Code, *random: Code) -> Code:
        old, count = split_lanes(source)
        if count == 1:
            return super().convert(source, conversion, value, *random)
        new, dtypes = computed_as(conversion.dtype), [source, *[with_lanes("uint32", count)] * len(random)]

        def body(inner: Vectors, *values: Code) -> str:
            lanes = [inner.convert(old, conversion, *column) for column in zip(*map(_lanes, values, dtypes))]
            return _returning(with_lanes(new, count), lanes, new)

        name = f"{conversion.dtype}_from_{c_type(source)}_{conversion.name}"
        return self._helper(name, with_lanes(new, count), dtypes, body, [value, *random])

    def _stepping_stone(self, old: str, new: str) -> str | None:
        """A dtype that holds every value of `old`, and through which a cast gets to use a packed instruction."""
        if ("cast", with_lanes(old, 2), "float16x2") in self.table and size_of(old) == 1:
            return "float16"
        return "float32" if ("cast", "float32", with_lanes(new, 2)) in self.table and size_of(old) < 4 else None

    def reinterpret(self, value: Code, source: str, dtype: str) -> Code:
        (old, count), (new, new_count) = split_lanes(source), split_lanes(dtype)
        if count == new_count == 1:
            return super().reinterpret(value, source, dtype)
        if count == new_count and (new in PACKED or new == "bool"):

            def body(inner: Vectors, a: Code) -> str:
                return _returning(dtype, [inner.reinterpret(lane, old, new) for lane in _lanes(a, source)], new)

            return self._helper(f"{c_type(source)}_as_{c_type(dtype)}", dtype, [source], body, [value])
        self.type(dtype)
        return bit_cast(value, dtype)

    def broadcast(self, value: Code, dtype: str) -> Code:
        scalar, count = split_lanes(dtype)
        name = f"broadcast_{c_type(dtype)}"
        return self._helper(name, dtype, [scalar], lambda _, a: _returning(dtype, [a] * count, scalar), [value])

    def ramp(self, base: Code, stride: Code, dtype: str) -> Code:
        scalar, count = split_lanes(dtype)

        def body(inner: Vectors, a: Code, b: Code) -> str:
            steps = [inner.apply("mul", scalar, b, integer(lane, scalar)) for lane in range(1, count)]
            return _returning(dtype, [a, *[inner.apply("add", scalar, a, step) for step in steps]], scalar)

        return self._helper(f"ramp_{c_type(dtype)}", dtype, [scalar] * 2, body, [base, stride])

    def lane(self, vector: Code, dtype: str, index: Code) -> Code:
        scalar, count = split_lanes(dtype)
        if count == 1:
            return vector
        per_word = lanes_per_word(dtype)
        if per_word == 1:
            return Code(f"{vector.within(PRIMARY)}.w[{index.text}]")

        def body(_: Vectors, a: Code, b: Code) -> str:
            shift = Code(f"(u32(b) % {per_word} * {8 * size_of(scalar)})")
            return f"return {call(c_type(scalar), infix(Code(f'a.w[u32(b) / {per_word}]'), '>>', shift)).text};"

        return self._helper(f"lane_{c_type(dtype)}", scalar, [dtype, "int32"], body, [vector, index])

    def gather(self, parts: Sequence[Code], dtypes: Sequence[str], picks: Sequence[int]) -> Code:
        """The lanes `picks` of `parts` laid end to end."""
        scalar = split_lanes(dtypes[0])[0]
        dtype = with_lanes(scalar, len(picks))
        owners = [(index, lane) for index, part in enumerate(dtypes) for lane in range(split_lanes(part)[1])]
        if len(picks) == 1:
            index, lane = owners[picks[0]]
            return self.lane(parts[index], dtypes[index], integer(lane, "int32"))
        first, is_run = picks[0], list(picks) == list(range(picks[0], picks[0] + len(picks)))

        def body(_: Vectors, *values: Code) -> str:
            word, per_word = word_dtype(dtype), lanes_per_word(dtype)
            if is_run and first % per_word == 0 and all(part != scalar and word_dtype(part) == word for part in dtypes):
                words = [word for value, part in zip(values, dtypes) for word in _words(value, part)]
                return _returning(dtype, words[first // per_word :][: len(picks) // per_word], word)
            lanes = [lane for value, part in zip(values, dtypes) for lane in _lanes(value, part)]
            return _returning(dtype, [lanes[pick] for pick in picks], scalar)

        sources = f"{len(dtypes)}_{c_type(dtypes[0])}" if len(set(dtypes)) == 1 else "_".join(map(c_type, dtypes))
        if is_run and len(picks) == len(owners):
            name = f"join_{sources}"
        else:
            name = f"lanes_{f'{first}_to_{picks[-1]}' if is_run else '_'.join(map(str, picks))}_of_{sources}"
        return self._helper(name, dtype, dtypes, body, parts)

    def by_words(self, value: Code, dtype: str, lane: Code, move: Spelling, name: str) -> Code:
        """`value` after `move`, which takes a u32 and the lane, has carried each of its 32-bit words."""
        size = size_of(dtype)

        def body(inner: Vectors, a: Code, b: Code) -> str:
            if size <= 4:
                bits = f"uint{8 * size}"
                moved = call(c_type(bits), inner.spell(move, inner.reinterpret(a, dtype, bits), b))
                return f"return {inner.reinterpret(moved, bits, dtype).text};"
            words = with_lanes("uint32", size // 4)
            lines = [f"{inner.type(words)} words = {bit_cast(a, words).text};"]
            lines += [f"{word.text} = {inner.spell(move, word, b).text};" for word in _words(Code("words"), words)]
            return "\n".join([*lines, f"return {bit_cast(Code('words'), dtype).text};"])

        return self._helper(f"{name}_{c_type(dtype)}", dtype, [dtype, "int32"], body, [value, lane])

    def _helper(
        self, name: str, result: str, dtypes: Sequence[str], body: Callable[..., str], args: Sequence[Code]
    ) -> Code:
        return self.spell(self.generated(f"tl_{name}", result, dtypes, body), *args)
