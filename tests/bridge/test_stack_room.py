import resource

from polyfills.dynamo.stack_room import with_stack_room


def descend(depth):
    return depth and descend(depth - 1)


def test_deep_calls_map_no_memory():
    def page_faults():
        before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
        for _ in range(1000):
            descend(500)  # crosses the end of an ordinary chunk each time
        return resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before

    assert with_stack_room(page_faults)() < 500
