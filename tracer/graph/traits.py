"""What is known about each tensor operation. One that is not listed may fail on its data, and has no other trait.

Torch's functions, tensor methods and ATen's ops share their names, so one table serves all three.
"""

import enum
import functools
from typing import Any

import torch


class Trait(enum.Enum):
    INFALLIBLE = enum.auto()  # no value in a tensor makes it raise
    ELEMENTWISE = enum.auto()  # no number that it is given decides a shape, but for a list of sizes
    DIVIDES = enum.auto()  # it is infallible but for a divisor that is a tensor of integers
    INDEXES = enum.auto()  # a bad index raises on the CPU, and ends the process's use of a GPU
    QUERY = enum.auto()  # its answer follows from metadata
    READS_STRIDES = enum.auto()  # so does its answer, or whether it returns its operand
    READS_STORAGE = enum.auto()  # it can reach memory outside its operand
    TAKES_INTEGERS = enum.auto()  # it reads no integer tensor without dispatching, as `tensor_split` does
    OVERWRITES = enum.auto()  # doing it twice is as doing it once
    DETACHES = enum.auto()
    RESHAPES_IN_PLACE = enum.auto()
    CHANGES_STORAGE = enum.auto()
    ATTENTION = enum.auto()  # switches choose its kernel
    UPDATES_STATISTICS = enum.auto()  # in training, which its schema does not own up to
    OPTIMIZER_KERNEL = enum.auto()  # which backends fail to trace
    NOT_RANDOM = enum.auto()  # although it is tagged so
    IGNORES_VALUES = enum.auto()
    NEEDS_ITEMS = enum.auto()  # a fused kernel would not raise for an empty operand
    MAKES_JAGGED = enum.auto()
    SQUEEZES = enum.auto()  # a size decides its result's rank


_BATCH_NORMS = "native_batch_norm cudnn_batch_norm miopen_batch_norm _native_batch_norm_legit _batch_norm_with_update"
_FILLS = "fill fill_ zero_ masked_fill masked_fill_ copy copy_ clone _to_copy full_like zeros_like ones_like empty_like"
_NAMES = {
    Trait.INFALLIBLE: f"""{_BATCH_NORMS} {_FILLS} _native_batch_norm_legit_no_training native_layer_norm
        native_group_norm _fused_rms_norm _weight_norm_interface mm bmm addmm addmm_ addbmm baddbmm addmv mv dot addr
        _int_mm _scaled_mm _trilinear linalg_cross convolution _convolution mkldnn_rnn_layer _cudnn_rnn
        _thnn_fused_lstm_cell _thnn_fused_gru_cell _softmax _log_softmax _safe_softmax _masked_softmax glu cumsum
        cumprod cummax cummin logcumsumexp logsumexp sort topk kthvalue median nanmedian mode linalg_vector_norm norm
        dist _cdist_forward _pdist_forward trace cat stack block_diag repeat roll flip rot90 tril tril_ triu triu_
        diag_embed constant_pad_nd reflection_pad1d reflection_pad2d reflection_pad3d replication_pad1d
        replication_pad2d replication_pad3d pixel_shuffle pixel_unshuffle channel_shuffle im2col col2im slice_scatter
        select_scatter diagonal_scatter _unsafe_view unsafe_split unsafe_split_with_sizes lift_fresh lift_fresh_copy
        empty empty_strided zeros ones full eye arange linspace logspace scalar_tensor new_empty new_empty_strided
        new_zeros new_ones new_full tril_indices triu_indices avg_pool2d avg_pool3d max_pool2d_with_indices
        max_pool3d_with_indices _adaptive_avg_pool2d _adaptive_avg_pool3d adaptive_max_pool2d adaptive_max_pool3d
        upsample_nearest1d upsample_nearest2d upsample_nearest3d _upsample_nearest_exact1d _upsample_nearest_exact2d
        upsample_linear1d upsample_bilinear2d upsample_bicubic2d upsample_trilinear3d _upsample_bilinear2d_aa
        _upsample_bicubic2d_aa grid_sampler_2d grid_sampler_3d affine_grid_generator mse_loss smooth_l1_loss
        huber_loss soft_margin_loss binary_cross_entropy_with_logits log_sigmoid_forward _prelu_kernel hardswish
        hardswish_ hardsigmoid_ hardtanh_ leaky_relu_ elu_ gelu_ threshold_ softshrink complex polar _fft_r2c _fft_c2r
        _fft_c2c searchsorted bucketize isin nonzero nonzero_static masked_select _unique2 unique_dim
        unique_consecutive equal allclose _local_scalar_dense _is_all_true _is_any_true rand randn randint randperm
        rand_like randn_like randint_like normal_ uniform_ exponential_ random_ native_dropout
        _scaled_dot_product_flash_attention_for_cpu _scaled_dot_product_flash_attention
        _scaled_dot_product_efficient_attention _scaled_dot_product_cudnn_attention _fused_adam_ _fused_adamw_
        _fused_sgd_ _fused_adagrad_ _foreach_norm _foreach_max _foreach_copy_ _foreach_zero_
        _amp_foreach_non_finite_check_and_unscale_ _amp_update_scale_ eq_ ne_ lt_ le_ gt_ ge_""",
    Trait.ELEMENTWISE: f"{_FILLS} full new_full scalar_tensor lift_fresh rsub _foreach_copy_",
    Trait.DIVIDES: "div div_ floor_divide floor_divide_ remainder remainder_ fmod fmod_",
    Trait.INDEXES: """index index_put index_put_ _index_put_impl_ index_select index_add index_add_ index_copy
        index_copy_ index_fill index_fill_ index_reduce index_reduce_ gather scatter scatter_ scatter_add scatter_add_
        scatter_reduce scatter_reduce_ take put put_ embedding _embedding_bag _embedding_bag_forward_only
        nll_loss_forward nll_loss2d_forward binary_cross_entropy multinomial bernoulli bernoulli_ masked_scatter
        masked_scatter_ _assert_async""",
    Trait.QUERY: """size dim ndimension numel nelement stride element_size is_contiguous is_floating_point is_complex
        is_signed is_conj is_neg is_same_size get_device type getattr result_type promote_types can_cast has_names
        is_batchedtensor is_gradtrackingtensor is_functorch_wrapped_tensor maybe_get_level maybe_get_bdim""",
    Trait.READS_STRIDES: "stride is_contiguous contiguous",
    Trait.READS_STORAGE: "as_strided as_strided_ as_strided_copy as_strided_scatter resize_ resize_as_",
    Trait.TAKES_INTEGERS: """add sub mul truediv eq ne lt le gt ge and_ or_ invert neg iadd isub imul add_ sub_ mul_
        copy_ fill_ zero_ setitem getitem embedding view reshape expand unsqueeze squeeze to type_as float long bool
        cat stack where masked_fill masked_fill_ contiguous clone sum cumsum scaled_dot_product_attention getattr
        multilabel_margin_loss __add__ __sub__ __mul__ __eq__ __ne__ __lt__ __le__ __gt__ __ge__ __and__ __or__
        __invert__ __iadd__ cross_entropy_loss nll_loss_nd gather index_select index_add_ index_copy_ scatter_ argmax
        transpose permute flatten detach all any max min abs clamp""",
    Trait.OVERWRITES: "copy_ index_copy_ fill_ zero_ setitem",
    Trait.DETACHES: "detach data",
    Trait.RESHAPES_IN_PLACE: "squeeze_ unsqueeze_ transpose_ swapaxes_ swapdims_ t_ as_strided_ resize_ resize_as_",
    Trait.CHANGES_STORAGE: "set_ detach_ share_memory_ record_stream pin_memory numpy",
    Trait.ATTENTION: "scaled_dot_product_attention _native_multi_head_attention _transformer_encoder_layer_fwd",
    Trait.UPDATES_STATISTICS: "native_batch_norm cudnn_batch_norm miopen_batch_norm",
    Trait.OPTIMIZER_KERNEL: "_fused_adam_ _fused_adamw_ _fused_sgd_ _fused_adagrad_",
    Trait.NOT_RANDOM: "_scaled_dot_product_flash_attention_for_cpu",
    Trait.IGNORES_VALUES: """empty_like zeros_like ones_like full_like rand_like randn_like randint_like new_empty
        new_zeros new_ones new_full""",
    Trait.NEEDS_ITEMS: "max min amax amin aminmax argmax argmin median mode norm linalg_vector_norm",
    Trait.MAKES_JAGGED: "nested_tensor_from_jagged as_nested_tensor nested_tensor",
    Trait.SQUEEZES: "squeeze squeeze_ squeeze_copy",
}
_TABLE = {trait: frozenset(names.split()) for trait, names in _NAMES.items()}
_IN_PLACE_OPERATORS = frozenset(
    "setitem iadd isub imul idiv itruediv ifloordiv imod ipow imatmul iand ior ixor ilshift irshift".split()
)


@functools.cache
def traits_of(name: str) -> frozenset[Trait]:
    """Those that the table gives an operation, and for one of ATen's, those that its tags and schema imply."""
    traits = {trait for trait, names in _TABLE.items() if name in names}
    packet: Any = getattr(torch.ops.aten, name.removeprefix("_foreach_"), None) if name.isidentifier() else None
    overloads = [getattr(packet, each) for each in packet.overloads()] if hasattr(packet, "overloads") else []
    tags = {tag for overload in overloads for tag in overload.tags}
    if torch.Tag.pointwise in tags:
        traits.add(Trait.ELEMENTWISE)
    is_harmless = tags & {torch.Tag.pointwise, torch.Tag.reduction, torch.Tag.inplace_view, torch.Tag.view_copy}
    if (is_harmless or any(each.is_view for each in overloads)) and not traits & {Trait.DIVIDES, Trait.READS_STORAGE}:
        traits.add(Trait.INFALLIBLE)
    return frozenset(traits)


@functools.cache
def is_in_place(name: str) -> bool:
    """By torch's documented convention for names."""
    is_marked = name.endswith("_") and name[-2:] != "__" and name not in ("and_", "or_")
    return is_marked or name.strip("_") in _IN_PLACE_OPERATORS
