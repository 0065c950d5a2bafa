/* Fuzzes loading a model folder: config.json, the safetensors files, their index, the weights,
 * the modules of sentence-transformers, and a LoRA adapter. A file called FOLDER+NAME stands for
 * FOLDER/NAME. */
#include <sys/stat.h>

#include "base/alloc.h"
#include "base/folder.h"
#include "model/heads/head.h"
#include "model/hf/adapter/modules.h"
#include "model/hf/weight_source.h"
#include "tests/fuzz/harness.h"

enum { MOST_BUILT_LAYERS = 8, MOST_READ = 64 };

static const char *const CONFIGS[] = {
    "{`model_type`: `bert`, `hidden_size`: 2, `intermediate_size`: 2, `num_attention_heads`: 1, "
    "`num_hidden_layers`: 1, `vocab_size`: 3, `max_position_embeddings`: 4, `pad_token_id`: 0, "
    "`architectures`: [`BertModel`], `id2label`: {`0`: `no`, `1`: `yes`}}",
    "{`model_type`: `t5`, `d_model`: 2, `d_ff`: 2, `d_kv`: 2, `num_heads`: 1, `num_layers`: 1, "
    "`vocab_size`: 3, `relative_attention_num_buckets`: 4, `feed_forward_proj`: `gated-gelu`}",
    "{`model_type`: `distilbert`, `dim`: 2, `hidden_dim`: 2, `n_heads`: 2, `n_layers`: 1, "
    "`vocab_size`: 3, `max_position_embeddings`: 4, `num_labels`: 1, `dropout`: 0.5}",
    "{`model_type`: `modernbert`, `hidden_size`: 2, `intermediate_size`: 2, `vocab_size`: 3, "
    "`num_attention_heads`: 1, `num_hidden_layers`: 2, `local_attention`: 4, `mlp_bias`: true, "
    "`layer_types`: [`full_attention`, `sliding_attention`], `local_rope_theta`: null, "
    "`rope_parameters`: {`full_attention`: {`rope_type`: `default`, `rope_theta`: 9}}}",
};

static void put_config(const char *config) {
    seed_put_text("\n@@config.json\n");
    seed_put_text(config);
}

/* Adds a model.safetensors that matches the config in the current seed. */
static void put_weights(void) {
    seed_unpack("in");
    ModelFolder *folder = model_folder_open("in", NULL, &fuzz_error);
    MUST(folder);
    const ModelOptions options = {.head =
                                      is_encoder_decoder(&folder->architecture) ? NULL : &QA_HEAD};
    Model *model = model_new(&folder->architecture, &options, &fuzz_error);
    SafetensorsWriter writer;
    MUST(model &&
         safetensors_begin(&writer, "weights", model->spans, model->span_count, &fuzz_error));
    while (writer.left > 0)
        safetensors_put(&writer, &(float){1}, 1);
    MUST(safetensors_commit(&writer, &fuzz_error));
    seed_put_text("\n@@model.safetensors\n");
    seed_put_file("weights");
    model_free(model);
    model_folder_close(folder);
}

static void put_shard(const char *start, const char *header) {
    const uint64_t length = strlen(header);
    seed_put_text(start);
    seed_put((Slice){(const char *)&length, sizeof length});
    seed_put_text(header);
    seed_put_text("twelve bytes");
}

static void put_modules(const char *encoder_folder, const char *pooling) {
    seed_put_text(
        "\n@@modules.json\n[{`type`: `sentence_transformers.models.Transformer`, `path`: `");
    seed_put_text(encoder_folder);
    seed_put_text("`}, {`type`: `sentence_transformers.models.Pooling`, `path`: `1`}, "
                  "{`type`: `sentence_transformers.models.Dense`, `path`: `2`}, "
                  "{`type`: `sentence_transformers.models.Normalize`, `path`: `3`}]"
                  "\n@@config_sentence_transformers.json\n"
                  "{`prompts`: {`query`: `q: `, `passage`: ``}, `default_prompt_name`: `query`}"
                  "\n@@2+config.json\n{`out_features`: 3, `bias`: false, "
                  "`activation_function`: `torch.nn.modules.linear.Identity`}\n@@1+config.json\n");
    seed_put_text(pooling);
    put_shard("\n@@2+model.safetensors\n",
              "{`linear.weight`: {`dtype`: `F16`, `shape`: [3, 2], `data_offsets`: [0, 12]}}");
}

/* The adapter lies in the same folder as its base, which the fuzzer's own calls allow. */
static void put_adapter(void) {
    seed_put_text(
        "\n@@" ADAPTER_CONFIG_FILE "\n{`peft_type`: `LORA`, `task_type`: `SEQ_CLS`, `r`: 1, "
        "`lora_alpha`: 2, `lora_dropout`: 0.1, `use_rslora`: true, `bias`: `none`, "
        "`target_modules`: [`query`], `modules_to_save`: [`classifier`, `score`], "
        "`init_lora_weights`: true, `rank_pattern`: {}, `base_model_name_or_path`: `in`}");
#define QUERY "`" ADAPTER_TENSOR_PREFIX "encoder.layer.0.attention.self.query."
    put_shard("\n@@" ADAPTER_WEIGHTS_FILE "\n",
              "{" QUERY
              "lora_A.weight`: {`dtype`: `F16`, `shape`: [1, 2], `data_offsets`: [0, 4]}, " QUERY
              "lora_B.weight`: {`dtype`: `F16`, `shape`: [2, 1], `data_offsets`: [4, 8]}, "
              "`" ADAPTER_TENSOR_PREFIX "classifier.weight`: {`dtype`: `F16`, `shape`: [1, 2], "
              "`data_offsets`: [8, 12]}}");
}

int LLVMFuzzerInitialize(int *argc, char ***argv) {
    fuzz_start();
    for (int i = 0; i < COUNT_OF(CONFIGS); i++) {
        put_config(CONFIGS[i]);
        put_weights();
        seed_end();
    }
    put_config(CONFIGS[0]);
    put_weights();
    put_adapter();
    seed_end();
    put_config(CONFIGS[0]);
    put_weights();
    put_modules("", "{`pooling_mode_cls_token`: true, `pooling_mode_mean_tokens`: false}");
    seed_put_text("\n@@sentence_bert_config.json\n{`max_seq_length`: 4, `do_lower_case`: true}");
    seed_end();
    seed_put_text("\n@@0+config.json\n");
    seed_put_text(CONFIGS[0]);
    put_modules("0", "{`pooling_mode`: [`mean`], `include_prompt`: false}");
    seed_end();
    put_config(CONFIGS[1]);
    seed_put_text("\n@@model.safetensors.index.json\n"
                  "{`weight_map`: {`shared.weight`: `a`, `lm_head.weight`: `b`}}");
    put_shard("\n@@a\n", "{`shared.weight`: {`dtype`: `F16`, `shape`: [3, 2], "
                         "`data_offsets`: [0, 12]}, `__metadata__`: {`format`: `pt`}}");
    put_shard("\n@@b\n",
              "{`lm_head.weight`: {`dtype`: `BF16`, `shape`: [3, 2], `data_offsets`: "
              "[0, 12]}, `n`: {`dtype`: `I64`, `shape`: [0], `data_offsets`: [12, 12]}}");
    seed_end();
    return 0;
}

/* Reads both ends of the tensor, which would fail if it lay outside its file. */
static void read_ends(const StoredTensor *tensor) {
    const int64_t count = min64(tensor->count, MOST_READ);
    float *values = NEW(float, count);
    MUST(safetensors_read(tensor, 0, count, values, &fuzz_error));
    MUST(safetensors_read(tensor, tensor->count - count, count, values, &fuzz_error));
    free(values);
}

static void read_every_tensor(const ModelFolder *folder, const Model *model) {
    ASSERT(model_parameters(model) > 0);
    WeightSource *source = weight_source_open(folder, model, (WeightSourceOptions){0}, &fuzz_error);
    for (int s = 0; fuzz_accepted(source) && s < model->span_count; s++)
        for (int t = 0; t < model->spans[s].tensor_count; t++) {
            const Tensor *tensor = &model->spans[s].tensors[t];
            float last;
            MUST(weight_source_read(source, s, t, tensor->rows * tensor->columns - 1, 1, &last,
                                    &fuzz_error));
        }
    weight_source_close(source);
}

static void load(const ModelFolder *folder, const HeadKind *head) {
    ModelOptions options = {.head = head, .type = DTYPE_F32};
    Model *model = model_new(&folder->architecture, &options, &fuzz_error);
    LoraModules modules = {0};
    if (model && folder->adapter) {
        LoraSettings *lora = &options.tuning.lora;
        *lora = folder->adapter->lora;
        const bool settled = lora_modules_settle(folder, model, lora, &modules, &fuzz_error);
        lora->targets = modules.targets;
        lora->modules_to_save = modules.modules_to_save;
        model_free(model);
        model = settled ? model_new(&folder->architecture, &options, &fuzz_error) : NULL;
    }
    if (fuzz_accepted(model) && model)
        read_every_tensor(folder, model);
    model_free(model);
    lora_modules_free(&modules);
}

/* A name that clashes with another leaves its file where it is. */
static void move_into_folders(void) {
    Names names;
    MUST(folder_list("in", &names, &fuzz_error));
    for (int i = 0; i < names.count; i++) {
        const Path from = path_in("in", names.items[i]->d_name);
        Path to = from;
        char *mark = strchr(to.text, '+');
        if (!mark)
            continue;
        *mark = '\0';
        (void)mkdir(to.text, 0700);
        *mark = '/';
        (void)rename(from.text, to.text);
    }
    names_free(&names);
}

/* Gives the model the modules, as the embedding task does, and loads their weights too. */
static void load_with_modules(ModelFolder *folder) {
    const EmbeddingSettings *settings = &folder->modules->embedding;
    ASSERT(settings->dense_count <= MOST_DENSE_MODULES);
    folder->architecture.embedding = *settings;
    load(folder, &EMBEDDING_HEAD);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    static const HeadKind *const HEADS[] = {&QA_HEAD, &MASKED_LM_HEAD, &CLASSIFICATION_HEAD, NULL};
    fuzz_unpack("in", (Slice){(const char *)data, size});
    move_into_folders();
    ModelFolder *folder = file_exists("in/" ADAPTER_CONFIG_FILE)
                              ? model_folder_open_adapter("in", "in", NULL, &fuzz_error)
                              : model_folder_open("in", NULL, &fuzz_error);
    if (!fuzz_accepted(folder))
        return 0;
    for (int64_t i = 0; folder->weights && i < folder->weights->count; i++)
        if (folder->weights->tensors[i].readable)
            read_ends(&folder->weights->tensors[i]);
    const bool is_small =
        folder->architecture.layers + folder->architecture.decoder_layers <= MOST_BUILT_LAYERS;
    if (is_small && folder->modules && folder->modules->can_run &&
        !is_encoder_decoder(&folder->architecture))
        load_with_modules(folder);
    else if (is_small && folder->adapter && !is_encoder_decoder(&folder->architecture))
        load(folder,
             HEADS[size % (COUNT_OF(HEADS) - 1)]); /* a head that suits it, to get further */
    else if (is_small)
        load(folder, HEADS[size % COUNT_OF(HEADS)]);
    model_folder_close(folder);
    return 0;
}
