"""The operators that are not simply compared with their float64 results. Names are ATen's."""

from torch_conform.oracle.rules import names

# They allocate, rearrange or ask about memory, and so have no values to be wrong.
NO_VALUES = names(
    """
    _assert_async _assert_tensor_metadata _cudnn_init_dropout_state _cudnn_rnn_flatten_weight
    _efficientzerotensor _fused_sdp_choice _has_compatible_shallow_copy_type _has_same_storage_numel
    _linalg_check_errors _pin_memory _resize_output _use_cudnn_ctc_loss _use_miopen_ctc_loss empty
    empty_like empty_permuted empty_strided is_pinned is_same_size is_set_to new_empty
    new_empty_strided record_stream resize resize_as set
    """
)

_REASONS = {
    "it reads memory outside its operand": "as_strided_copy as_strided_scatter",
    "its result is not unique": """
        geqrf linalg_eig _linalg_eigvals linalg_eigvals linalg_ldl_factor_ex linalg_lstsq linalg_lu
        linalg_lu_factor_ex mode""",
}
NOT_REPLAYED = {name: reason for reason, text in _REASONS.items() for name in names(text)}

# Beside the oracle's exact kernels, these have one right answer: the CPU's in the same dtype.
IN_OWN_DTYPE = names(
    """
    _amp_foreach_non_finite_check_and_unscale _amp_update_scale _foreach_copy _foreach_zero
    hash_tensor nan_to_num nextafter
    """
)

# The results after this many are scratch for the backward pass, in a form that each back end
# chooses. An error in them shows in the backward operator, whose stand-in does without them.
PUBLIC_RESULTS = {
    **dict.fromkeys(
        names(
            """
            _batch_norm_no_update _batch_norm_with_update _ctc_loss _embedding_bag
            _embedding_bag_forward_only _flash_attention_forward _efficient_attention_forward
            _linalg_det _linalg_solve_ex _native_batch_norm_legit
            _native_batch_norm_legit_no_training _scaled_dot_product_cudnn_attention
            _scaled_dot_product_efficient_attention _scaled_dot_product_flash_attention
            _scaled_dot_product_flash_attention_for_cpu
            _scaled_dot_product_fused_attention_overrideable _thnn_fused_gru_cell cudnn_batch_norm
            log_sigmoid_forward miopen_batch_norm native_batch_norm
            """
        ),
        1,
    ),
    **dict.fromkeys(names("_linalg_slogdet _thnn_fused_lstm_cell"), 2),
    **dict.fromkeys(names("_cudnn_rnn miopen_rnn mkldnn_rnn_layer"), 3),
}

# A library's private buffers, which it may change and no stand-in reads.
OPAQUE_ARGUMENTS = names(
    "dropout_state philox_offset philox_seed reserve reserveSpace weight_buf workspace"
)

# The CPU's kernels insist on float32 for these, whatever the other operands are.
FLOAT32_ARGUMENTS = names("found_inf grad_scale state_steps")

# Their later results are statistics, which back ends keep in differing shapes and dtypes.
SAVE_STATISTICS = names(
    "_fused_rms_norm _weight_norm_interface native_group_norm native_layer_norm"
)

# Their CPU kernels only call other operators, each of which may round.
CALL_OTHERS = names("_native_multi_head_attention _transformer_encoder_layer_fwd")

# In 16 bits torch's own CPU or CUDA kernel accumulates in 16 bits. The operator suite reports that.
IMPRECISE_IN_TORCH = names(
    """
    _adaptive_avg_pool3d _logcumsumexp cumprod cumsum erf grid_sampler_2d grid_sampler_2d_backward
    grid_sampler_3d grid_sampler_3d_backward logcumsumexp nansum prod special_i0e
    """
)

_MATMULS = """
    _addmm_activation _native_multi_head_attention _transformer_encoder_layer_fwd addbmm addmm addmv
    baddbmm bmm linear matmul mm mv"""


def precision_group(name: str) -> str | None:
    """Which of the flags for TF32 and its like applies to the operator."""
    if name in names(_MATMULS):
        return "matmul"
    return next((group for group in ("conv", "rnn") if group in name), None)


def has_lists_of_operands(name: str) -> bool:
    """Whether it does the same to the first of each list, to the second, and so on."""
    return name.startswith(("_foreach_", "_fused_ada", "_fused_sgd"))
