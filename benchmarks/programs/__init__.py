"""The programs that are timed, by name.

To profile one::

    case = PROGRAMS["optree.map/100"].build()
    case.run(tracer.compile(case.function, backend="eager"))
"""

from benchmarks.programs import features, language, models, trees  # noqa: F401 - fill the catalog
from benchmarks.programs.catalog import PROGRAMS, Case, Kind, Program

__all__ = ["PROGRAMS", "Case", "Kind", "Program"]
