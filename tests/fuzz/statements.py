"""Templates of statements. `writing` explains the notation."""

# Whatever grows a list checks its length first: a loop over that list may be running.
SIMPLE = [
    "&int = $int",
    "&int = $int",
    "&float = $float",
    "&str = $str",
    "&bool = $bool",
    "&list = $list",
    "&list = $list",
    "&tuple = $tuple",
    "&dict = $dict",
    "&set = $set",
    "&deque = $deque",
    "&bytes = $bytes",
    "&iter = $iter",
    "&fn = $fn",
    "&obj = $obj",
    "&slots = $slots",
    "&record = $record",
    "&tree = $tree",
    "&any = $any",
    "&int, *&list = $int, *$ints, 1",
    "&int, &int = $tuple[:2]",
    "!int = $int",
    "!int += $int",
    "!float *= $float",
    "!list = $list",
    "!int1, !int2 = !int2, !int1",
    "if len(@list1) < 8: @list1.append($int)",
    "if len(@list1) < 8: @list1.insert($index, $int)",
    "if len(@list1) < 8: @list1.extend($tuple[:2])",
    "if len(!list1) < 8: !list1 += [$int]",
    "if len(@list1) > 2: log.append(@list1.pop($index))",
    "if len(@list1) > 2: del @list1[$index]",
    "@list[$index] = $int",
    "@list[$index] += $int",
    "@list[:2] = $int, $int",
    "@list.reverse()",
    "@list.sort(key=abs, reverse=$bool)",
    "heapq.heapify(@list)",
    "@dict[$str] = $int",
    "@dict[$key] = @dict.pop($key, $int)",
    "@dict.update($dict, c=$int)",
    "!dict |= $dict",
    "@dict['a'] += $int",
    "@set.add($int)",
    "@set.discard($int)",
    "!set |= $set",
    "@deque.rotate($int)",
    "@deque.appendleft(@deque.pop())",
    "@bytes[0] = $small",
    "@obj.a = $int",
    "@obj.a += $int",
    "@obj.double = $int",
    "@obj.clamped = $int",
    "@obj.items = $list",
    "setattr(@obj, 'extra', $int)",
    "vars(@obj).pop('extra', None)",
    "@obj.link = $any",
    "@obj1.link = @obj1",
    "!obj += $obj",
    "Node.scale = $int",
    "type(@obj).scale += 1",
    "@slots.b = $int",
    "@record.size -= $int",
    "G_tree['b'][0] = $int",
    "log.append($any)",
    "&tensor = $tensor",
    "&tensor = $tensor",
    "&tensor = $tensor",
    "&tensor = $tensor",
    "&tensor = $tensor",
    "!tensor = $tensor",
    "!tensor += $int",
    "@tensor.mul_($float)",
    "@tensor[$index] = $int",
    "@tensor[:, 1:].add_(1)",
    "@tensor.t()[$index].zero_()",
    "@tensor.copy_($tensor.clone())",
    "@obj.state = $tensor",
    "&any = $engine.tree_map(torch.neg, {'b': $tensor, 'a': [$tensor]})",
    "&any = optree.tree_flatten_with_path($tree)",
]

RISKY = [
    "check($int)",
    "check($int)",
    "log.append($list[$int])",
    "log.append($dict[$str])",
    "log.append($int // $small)",
    "log.append($obj.extra)",
    "del @obj.extra",
    "log.append($slots.b)",
    "log.append($int + $any)",
    "log.append(int($str))",
    "@list.remove($int)",
    "@set.remove($int)",
    "del @dict[$key]",
    "_, _ = $ints",
    "next($iter)",
    "helper(*$ints)",
    "helper(1, **$dict)",
    "assert $bool, $str",
    "raise Oops($int)",
    "raise KeyError($str) from ValueError($int)",
    "if $bool: raise IndexError",
    "log.append($tensor[$int])",
    "log.append($tensor[torch.tensor([$int])])",
    "log.append($tensor.view(-1, 2))",
    "@tensor[torch.tensor([$small])] = 1.0",
    "log.append(optree.tree_map(max, $tree, $tree))",
    "log.append(list(map(check, $ints)))",
]

COMPOUND = [
    "if $bool:\n    ...",
    "if $bool:\n    ...\nelse:\n    ...",
    "if $int:\n    ...\nelif $list:\n    ...",
    "if (&int := $int) > 1:\n    ...",
    "for &int in $tuple[:3]:\n    ...",
    "for &int in range($small):\n    ...\n    if $bool: continue\n    ...",
    "for _, &int in zip(range(3), $ints):\n    ...\n    if $bool: break\nelse:\n    ...",
    "for &str, &int in list($dict.items())[:3]:\n    ...",
    "for &int in @list:\n    @list[$index] = $int",
    "for &str in @dict:\n    @dict[$key] = $int",
    "for &tensor in $tensor[:2, None]:\n    ...",
    (
        "for &int in range(2):\n"
        "    try:\n"
        "        if $bool: continue\n"
        "        ...\n"
        "        if $bool: break\n"
        "    finally:\n"
        "        ..."
    ),
    "&iter1 = iter(range($small))\nwhile (&int := next(&iter1, None)) is not None:\n    ...",
    "try:\n    ...\n    RISK\n    ...\nexcept Exception as &any:\n    ...",
    "try:\n    RISK\nexcept Exception as &any:\n    ...\nelse:\n    ...\nfinally:\n    ...",
    ("try:\n    RISK\nexcept $error:\n    ...\nexcept Exception as error:\n    log.append(str(error))"),
    "try:\n    ...\nfinally:\n    ...",
    (
        "try:\n"
        "    try:\n"
        "        RISK\n"
        "    except $error:\n"
        "        ...\n"
        "        RISK\n"
        "        raise\n"
        "    finally:\n"
        "        ...\n"
        "except Exception as &any:\n"
        "    ..."
    ),
    "with Scope($int) as &int:\n    ...",
    "with Scope(0, Exception), Scope($int, $error):\n    ...\n    RISK",
    "with contextlib.suppress(Exception), scaled($obj, $int) as &int:\n    ...\n    RISK",
    "with contextlib.ExitStack() as stack:\n    stack.callback(noted, $int)\n    ...",
    "with torch.no_grad():\n    &tensor = $tensor\n    ...",
    ("with torch.set_grad_enabled(bool($bool)):\n    &tensor = $tensor.float() @ G_weight\n    ..."),
    (
        "match $any:\n"
        "    case int(&int) if $bool:\n"
        "        ...\n"
        "    case [int(&int), *&any]:\n"
        "        ...\n"
        "    case {'a': int(&int), **&any}:\n"
        "        ...\n"
        "    case _:\n"
        "        ..."
    ),
    ("match $obj:\n    case Node(&int, [_, _]):\n        ...\n    case Base(a=1 | 2, items=&list):\n        ..."),
    ("match $int, $str:\n    case (0 | 1, &str):\n        ...\n    case (&int, 'a' | 'b'):\n        ..."),
    "def &fn(&int, &int=$int):\n    ...\n    return $int",
    "def &fn(&int):\n    nonlocal ^int1\n    ^int1 += 1\n    ...\n    return $int",
    (
        "def &fn(&int, *&tuple, **&any):\n"
        "    try:\n"
        "        RISK\n"
        "        return $int\n"
        "    except Exception:\n"
        "        return $int\n"
        "    finally:\n"
        "        ..."
    ),
    ("def generate(&int):\n    yield $int\n    ...\n    yield from $tuple\n    ...\n&iter = generate($int)"),
    (
        "def guarded():\n"
        "    try:\n"
        "        log.append((yield $int))\n"
        "        log.append((yield from accumulate($int)))\n"
        "    finally:\n"
        "        ...\n"
        "with contextlib.closing(guarded()) as running:\n"
        "    log.append([next(running), running.send($int), running.send($int)])\n"
        "    if $bool: log.append(running.throw(Oops($int)))"
    ),
    (
        "class Local(Node):\n"
        "    scale = $int\n"
        "    def method(self, x):\n"
        "        return super().method(x) + @int\n"
        "&obj = Local($int)"
    ),
    "if $bool and $bool: return $any",
]

# For `Node`, a subclass of `Base` that differs from program to program.
MEMBERS = [
    "scale = 3",
    "__slots__ = ('extra',)",
    "double = property(lambda self: self.a + G_int, Base.double.fset)",
    "def __init__(self, a, items=None):\n    super().__init__(a + 1, items)\n    self.extra = a",
    "def method(self, x, step=2):\n    return super().method(x, step) + G_int",
    ("def __radd__(self, other):\n    return Node(other.a) if isinstance(other, Base) else other - 1"),
    "def __iadd__(self, other):\n    self.a += other.a\n    return self",
    "def __gt__(self, other):\n    return noted(self.a) >= other.a",
    ("def __eq__(self, other):\n    return self.a == other.a if isinstance(other, Node) else NotImplemented"),
    "def __len__(self):\n    return self.a % 2",
    "def __iter__(self):\n    yield self.a\n    yield from self.items[:2]",
    "def __contains__(self, x):\n    return x % 2",
    ("def __getattr__(self, name):\n    if name != 'extra': raise AttributeError(name)\n    return noted(6)"),
    "def __setattr__(self, name, value):\n    super().__setattr__(noted(name), value)",
    ("def __getattribute__(self, name):\n    return 5 if name == 'scale' else object.__getattribute__(self, name)"),
    "def __copy__(self):\n    return self",
]
