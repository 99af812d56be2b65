"""Specs that contain themselves."""

from collections import OrderedDict

import optree

from tests.polyfills.trees import NAMESPACE, Box


class Backlink:
    """Prints the spec that holds it."""

    spec = None

    def __repr__(self):
        return f"Backlink({self.spec!r})"


class HashedBacklink(Backlink):
    def __hash__(self):
        return hash(self.spec)


def _tied(link, build):
    link.spec = optree.tree_structure(build(link), namespace=NAMESPACE)
    return link.spec


def through_a_key():
    return _tied(Backlink(), lambda link: {link: 0})


def through_metadata():
    return _tied(Backlink(), lambda link: [Box([0], link), Box([0], link)])


def through_a_list():
    tag = []
    tag.append(optree.tree_structure(Box([0], tag), namespace=NAMESPACE))
    return tag[0]


def through_the_hash_of_a_key():
    """In an OrderedDict, whose node keeps no hashes that could go stale."""
    return _tied(HashedBacklink(), lambda link: OrderedDict({link: Box([0], "tag")}))


CYCLIC_SPECS = [through_a_key, through_metadata, through_a_list, through_the_hash_of_a_key]


def texts(spec):
    """Twice, to show that nothing stays marked, and then from a spec that only leads to the cycle."""
    return repr(spec), f"{spec}", repr(spec.compose(spec)), spec == spec
