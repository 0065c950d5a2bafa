/* Keys of other tools that have no effect here. They are accepted so that existing configs run. */
#include "config/keys/row.h"

/* clang-format off */
const ConfigKey ignored_keys[] = {
    IGNORE("save_on_each_node ignore_data_skip restore_callback_states_from_checkpoint "
           "enable_jit_checkpoint checkpoint",
           "a checkpoint always holds the whole run, and a signal always writes one"),
    IGNORE("wandb comet run_name project trackio_space_id trackio_bucket_id "
           "trackio_static_space_id logging_first_step logging_nan_inf_filter "
           "include_tokens_per_second include_num_input_tokens_seen comms_logger",
           "Ballast records each step, and its time, in log.jsonl"),
    IGNORE("flops_profiler. module_depth top_modules detailed recompute_fwd_factor",
           "operations are counted for the whole model"),
    IGNORE("skip_memory_metrics", "memory.json always reports memory"),
    IGNORE("log_level log_level_replica log_on_each_node debug dump_state",
           "Ballast has one level of logging", .off = "passive"),
    IGNORE("remove_splits", "only the splits that the run uses are read"),
    IGNORE("token use_auth_token", "the token comes from HF_TOKEN or the token file"),
    IGNORE("trust_remote_code", "Ballast runs no code that comes with a model"),
    IGNORE("hub_model_id hub_strategy hub_token hub_private_repo hub_always_push "
           "hub_revision push_to_hub_model_id push_to_hub_organization push_to_hub_token",
           "Ballast writes to output_dir only"),
    IGNORE_ALWAYS("allgather_size zero_optimization. reduce_bucket_size allgather_bucket_size "
                  "sub_group_size prefetch_bucket_size param_persistence_threshold "
                  "model_persistence_threshold max_live_parameters max_reuse_distance "
                  "stage3_prefetch_bucket_size stage3_param_persistence_threshold "
                  "stage3_model_persistence_threshold "
                  "stage3_max_live_parameters stage3_max_reuse_distance "
                  "zero_optimization.offload_optimizer. buffer_count "
                  "zero_optimization.offload_param. buffer_count buffer_size max_in_cpu",
                  "buffers are sized from the model's layers, so these bounds allocate nothing"),
    IGNORE_ALWAYS("aio prescale_gradients gradient_predivide_factor disable_allgather sparse_gradients "
                  "communication_data_type zero_optimization. aio overlap_comm contiguous_gradients "
                  "reduce_scatter allgather_partitions round_robin_gradients cpu_offload_use_pin_memory "
                  "use_multi_rank_bucket_allreduce "
                  "zero_optimization.offload_optimizer. pipeline_read pipeline_write fast_init",
                  "Ballast arranges and overlaps its own transfers"),
    IGNORE("gradient_checkpointing_kwargs activation_checkpointing. partition_activations "
           "contiguous_memory_optimization number_checkpoints "
           "synchronize_checkpoint_boundary",
           "a recomputed layer keeps its whole input, in memory taken at the start"),
    IGNORE_ALWAYS("save_safetensors zero_optimization. gather_16bit_weights_on_model_save "
                  "stage3_gather_16bit_weights_on_model_save stage3_gather_fp16_weights_on_model_save",
                  "the model is always saved whole, in fp32 safetensors"),
    IGNORE("data_types bf16.immediate_grad_update", "gradients are always summed in fp32",
           .off = "fp32"),
    IGNORE("bf16.check_grad_overflow", "a step that overflows is always skipped",
           .off = "true"),
    IGNORE("dtype torch_dtype fp16_full_eval bf16_full_eval fp16_opt_level "
           "half_precision_backend fp16_backend fp16.auto_cast",
           "the keys precision, fp16 and bf16 alone set the precision"),
    IGNORE("pad_to_max_length group_by_length length_column_name sortish_sampler",
           "no padding is computed"),
    IGNORE("ignore_pad_token_for_loss", "no padding is computed", .off = "true"),
    IGNORE("average_tokens_across_devices",
           "the loss is always the mean over the whole step's labels", .off = "true"),
    IGNORE("predict_with_generate", "evaluation always generates", .off = "true"),
    IGNORE("prediction_loss_only metric_name include_inputs_for_metrics include_for_metrics "
           "batch_eval_metrics", "evaluation always gives the task's own metrics"),
    IGNORE("eval_delay", "evaluation follows eval_strategy from the first step"),
    IGNORE("auto_find_batch_size", "the planner fits the batch when memory is auto"),
    IGNORE("shuffle_train_dataset shuffle_seed train_sampling_strategy",
           "shuffle and data_seed alone set the order", .off = "random"),
    IGNORE("remove_columns remove_unused_columns label_names text_column_delimiter lang",
           "only the task's columns are read, and two texts go in as a pair"),
    IGNORE("model_type resize_position_embeddings", "the model's config.json decides"),
    IGNORE("use_fast_tokenizer preprocessing_num_workers streaming keep_linebreaks "
           "dataloader_num_workers dataloader_pin_memory dataloader_prefetch_factor "
           "dataloader_persistent_workers dataloader_multiprocessing_context "
           "dataloader_in_order", "Ballast has one tokenizer and one loader"),
    IGNORE("pipeline sparse_attention", "as in DeepSpeed, these models do not use it"),
    IGNORE("compile zero_allow_untested_optimizer zero_force_ds_cpu_optimizer torch_compile "
           "torch_compile_backend torch_compile_mode torchdynamo torch_empty_cache_steps "
           "jit_mode_eval use_ipex use_liger_kernel liger_kernel_config low_cpu_mem_usage "
           "attn_implementation use_cache accelerator_config dispatch_batches split_batches "
           "ddp_backend ddp_find_unused_parameters ddp_bucket_cap_mb "
           "ddp_broadcast_buffers ddp_static_graph xpu_backend fsdp_config "
           "fsdp_min_num_params fsdp_transformer_layer_cls_to_wrap "
           "eval_accumulation_steps eval_do_concat_batches "
           "eval_use_gather_object use_legacy_prediction_loop past_index ray_scope "
           "mp_parameters tpu_metrics_debug optimizer.legacy_fusion "
           "optimizer.params.torch_adam zero_optimization. ignore_unused_parameters "
           "memory_efficient_linear leaf_module elastic_checkpoint load_from_fp32_weights "
           "legacy_stage1", "it tunes PyTorch, which Ballast does not use", .off = "-1"),
    IGNORE("zero_optimization. compute_grad_norm retain_gpu_grad_partition_until_step reflow "
           "module_granularity_threshold use_all_reduce_for_fetch_params allgather_sequential "
           "parameter_alignment pipeline_loading_checkpoint override_module_apply "
           "log_trace_cache_warnings enable_sanity_checks save_muon_momentum_buffer_in_memory "
           "offload_optimizer.cpuadam_cores_perc",
           "it tunes DeepSpeed's engine, which Ballast does not use"),

    /* The flags of run_squad.py and BingBertSquad */
    IGNORE("deepspeed_mpi deepspeed_transformer_kernel",
           "it tunes DeepSpeed's engine, which Ballast does not use"),
    IGNORE_ALWAYS("do_lower_case", "the tokenizer's own files decide"),
    IGNORE("max_query_length", "a question is cut only if it leaves its windows no room"),
    IGNORE("ckpt_type", "weights are read under Hugging Face's names", .off = "HF"),
    IGNORE("eval_all_checkpoints", "use eval_strategy to evaluate during training"),
    IGNORE("job_name loss_plot_alpha", "report_to and logging_dir set up TensorBoard"),
    IGNORE("verbose_logging", "Ballast has one level of logging"),
    IGNORE("threads", "BALLAST_THREADS sets the number of threads"),
    IGNORE("lang_id", "these models have no language embedding"),
    IGNORE("server_ip server_port", "Ballast has no remote debugger"),
    {0},
};
/* clang-format on */
