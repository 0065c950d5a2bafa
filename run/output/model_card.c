#include "run/output/model_card.h"

#include <math.h>

#include "base/containers.h"
#include "base/folder.h"
#include "base/glob.h"
#include "base/log.h"
#include "config/key.h"
#include "config/writer.h"
#include "data/files/source.h"
#include "run/output/files.h"

enum { MOST_LISTED_CLASSES = 50 };

/* Users' text, in a form that Markdown shows as it is, even in a table. */
static void put_plain(FILE *stream, const char *text) {
    const Escaped escaped = text_escaped(text);
    for (const char *c = escaped.text; *c; c++) {
        if (strchr("\\`*_[]<>|&~$", *c))
            (void)fputc('\\', stream);
        (void)fputc(*c, stream);
    }
}

/* A JSON string is a YAML string too. */
static void put_yaml(FILE *stream, const char *start, const char *text) {
    (void)fputs(start, stream);
    json_put_string(&(JsonWriter){.stream = stream}, NULL, text);
}

static Path name_of_folder(const char *folder) {
    Path name;
    (void)snprintf(name.text, sizeof name.text, "%s", path_base_name(path_resolve(folder).text));
    return name;
}

/* NULL unless the base model came from the hub. */
static const char *hub_name(const Run *run) {
    if (run->folder->adapter) /* the card is about the model under it */
        return hub_is_name(run->paths.base_name) ? run->paths.base_name : NULL;
    return run->paths.model ? config_given_text(&run->config, &run->config.model_name_or_path)
                            : NULL;
}

static bool is_score(const Result *result) {
    return result_is_quality(result) && isfinite(result->value);
}

/* The hub shows these scores, and needs the name of their data set. */
static void put_model_index(const Run *run, FILE *stream) {
    const char *dataset = run->config.dataset_name, *heading = "    metrics:\n";
    put_yaml(stream, "model-index:\n- name: ", name_of_folder(run->output_dir).text);
    if (!dataset || !run->config.do_eval) {
        (void)fputs("  results: []\n", stream);
        return;
    }
    put_yaml(stream, "  results:\n  - task:\n      type: ", run->task->pipeline_tag);
    put_yaml(stream, "    dataset:\n      name: ", dataset);
    put_yaml(stream, "      type: ", dataset);
    for (const Result *item = run->results.items; item < run->results.items + run->results.count;
         item++) {
        if (!is_score(item) || !slice_starts_with(slice_of(item->key), SLICE("eval_")))
            continue;
        (void)fputs(heading, stream);
        heading = "";
        put_yaml(stream, "    - type: ", item->key + strlen("eval_"));
        (void)fprintf(stream, "      value: %.6f\n", item->value);
    }
}

static const char *library_name(const Run *run) {
    if (model_has_lora(run->model))
        return "peft";
    return run->model->head->embeds_texts ? "sentence-transformers" : "transformers";
}

static void put_front_matter(const Run *run, FILE *stream) {
    (void)fputs("---\n", stream);
    put_yaml(stream, "library_name: ", library_name(run));
    put_yaml(stream, "pipeline_tag: ", run->task->pipeline_tag);
    if (hub_name(run))
        put_yaml(stream, "base_model: ", hub_name(run));
    if (run->config.dataset_name)
        put_yaml(stream, "datasets:\n- ", run->config.dataset_name);
    (void)fputs("tags:\n- ballast\n", stream);
    put_model_index(run, stream);
    (void)fputs("---\n\n", stream);
}

static void put_classes(const Run *run, FILE *stream) {
    const DatasetInfo *info = dataset_info(run->datasets[SPLIT_TRAIN]);
    if (info->label_count < 2)
        return;
    (void)fprintf(stream, "\nIt has %s classes: ", format_count(info->label_count).text);
    for (int32_t c = 0; c < min64(info->label_count, MOST_LISTED_CLASSES); c++) {
        (void)fputs(c > 0 ? ", " : "", stream);
        put_plain(stream, info->label_names[c]);
    }
    (void)fputs(info->label_count > MOST_LISTED_CLASSES ? ", and more in `config.json`.\n" : ".\n",
                stream);
}

static void put_introduction(const Run *run, FILE *stream) {
    const char *base = run->folder->adapter ? run->paths.base_name : run->config.model_name_or_path;
    (void)fputs("# ", stream);
    put_plain(stream, name_of_folder(run->output_dir).text);
    (void)fprintf(stream,
                  "\n\nA %s%s model with %s parameters, which Ballast trained for the task `%s`, "
                  "starting from ",
                  model_has_lora(run->model) ? "LoRA adapter on a " : "",
                  family_name(run->model->architecture.family),
                  format_count(model_parameters(run->model)).text, run->task->data.name);
    put_plain(stream, hub_name(run) ? hub_name(run)
                      : base        ? name_of_folder(base).text
                                    : "random weights");
    (void)fputs(".\n", stream);
    put_classes(run, stream);
    (void)fputs("\nIn this folder, this prints the model's answer for each row of a file:\n\n"
                "```sh\nballast predict . FILE\n```\n",
                stream);
}

static void put_scores(const Results *results, FILE *stream) {
    (void)fputs("\n## Scores\n\n| Metric | Value |\n|---|---|\n", stream);
    for (const Result *item = results->items; item < results->items + results->count; item++)
        if (is_score(item))
            (void)fprintf(stream, "| `%s` | %.4f |\n", item->key, item->value);
}

static void put_split(const Run *run, Split split, FILE *stream) {
    static const char *const TITLES[SPLIT_COUNT] = {"training", "validation", "test"};
    const Config *config = &run->config;
    const bool is_held_out = split == SPLIT_VALIDATION && spec_holds_out(&run->spec);
    const Split owner = is_held_out ? SPLIT_TRAIN : split;
    char **files = source_files(spec_file(&run->spec, split), &(Error){0});
    (void)fprintf(stream, "| %s | ", TITLES[split]);
    if (is_held_out)
        (void)fprintf(stream, "%d%% of ", (int)run->spec.options.validation_split_percentage);
    if (config->dataset_name && !config_is_given(config, &config->data.files[owner])) {
        put_plain(stream, config->dataset_name);
    } else if (files) {
        put_plain(stream, path_base_name(files[0]));
        if (arrlen(files) > 1)
            (void)fprintf(stream, " and %s more", format_count(arrlen(files) - 1).text);
    }
    (void)fprintf(stream, " | %s |\n",
                  format_count(dataset_info(run->datasets[split])->count).text);
    paths_free(files);
}

static void put_data(const Run *run, FILE *stream) {
    (void)fputs("\n## Data\n\n| Split | From | Examples |\n|---|---|---|\n", stream);
    for (Split split = 0; split < SPLIT_COUNT; split++)
        if (run->datasets[split])
            put_split(run, split, stream);
}

/* A text that names a file, as class_names may, would show this machine's folders. */
static bool is_shown(const KeyName *names, const Json *setting) {
    const ConfigKey *key = key_names_find(names, setting->key);
    return key && !key->path &&
           !(json_text(setting) && setting->text[0] == '/' && path_is_taken(setting->text));
}

static void put_setting_rows(const KeyName *names, const Json *settings, FILE *stream) {
    JSON_EACH(setting, settings) {
        Slice text;
        if (setting->type == JSON_OBJECT) {
            put_setting_rows(names, setting, stream);
        } else if (is_shown(names, setting) && field_text(setting, &text)) {
            (void)fprintf(stream, "| `%s` | ", setting->key);
            put_plain(stream, text.bytes);
            (void)fputs(" |\n", stream);
        }
    }
}

static void put_settings(const Run *run, const Json *settings, FILE *stream) {
    KeyName *names = key_names_list();
    (void)fprintf(stream, "\n## Training\n\nIt took %s steps on ",
                  format_count(run->trainer.progress.step).text);
    put_plain(stream, run->device->name);
    if (run->ranks.count > 1)
        (void)fprintf(stream, ", with %d ranks", run->ranks.count);
    if (run->best_is_loaded)
        (void)fprintf(stream, ", and kept the weights of step %s",
                      format_count(run->best.step).text);
    (void)fputs(". `" RUN_CONFIG_FILE "` repeats the run.\n\n| Key | Value |\n|---|---|\n", stream);
    put_setting_rows(names, settings, stream);
    arrfree(names);
}

void model_card_put(const Run *run, const Json *settings, FILE *stream) {
    put_front_matter(run, stream);
    put_introduction(run, stream);
    put_scores(&run->results, stream);
    put_data(run, stream);
    put_settings(run, settings, stream);
}
