"""Whether the installed torch has the private names that the bridge stands on."""

import pkgutil

SUPPORTED_VERSION = "2.16"

# What the bridge edits or overrides. Were one renamed, an override would be ignored in silence.
_REQUIRED_NAMES = (
    "convert_frame:_compile",
    "output_graph:OutputGraph.init_ambient_guards",
    "output_graph:OutputGraph.install_global_by_id",
    "symbolic_convert:InstructionTranslatorBase.inline_user_function_return",
    "trace_rules:_polyfilled_function_ids",
    "trace_rules:get_torch_obj_rule_map",
    "variables.base:VariableTracker.get_real_python_backed_value",
    "variables.base:VariableTracker.tp_getattro_impl",
    "variables.base:VariableTracker.tp_richcompare_impl",
    "variables.builder:SourcelessBuilder._type_handlers",
    "variables.builder:VariableBuilder._id_dispatch",
    "variables.builder:VariableBuilder._type_dispatch_impl",
    "variables.object_protocol:generic_getiter",
    "variables.object_protocol:pyiter_next",
    "variables.user_defined:UserDefinedObjectVariable.call_method",
    "variables.functions:PolyfilledFunctionVariable._get_polyfill_handlers",
    "variables.functions:UserFunctionVariable._TREE_MAP_MODULES",
    "variables.functions:UserFunctionVariable._is_tree_map_with_path_function",
)


class UnsupportedTorchError(RuntimeError):
    """The bridge does not fit this torch."""


def require_supported_torch() -> None:
    import torch

    if ".".join(torch.__version__.split(".")[:2]) != SUPPORTED_VERSION:
        raise UnsupportedTorchError(
            f"install_into_dynamo() supports torch {SUPPORTED_VERSION}, "
            f"but this is torch {torch.__version__}. Nothing was changed."
        )
    for name in _REQUIRED_NAMES:
        try:
            pkgutil.resolve_name(f"torch._dynamo.{name}")
        except (ImportError, AttributeError) as error:
            raise UnsupportedTorchError(
                f"install_into_dynamo() needs torch._dynamo.{name.replace(':', '.')}, "
                f"which this build of torch {torch.__version__} lacks. Nothing was changed."
            ) from error
