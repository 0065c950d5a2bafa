#include "data/dataset.h"

#include <inttypes.h>
#include <math.h>

#include "base/containers.h"
#include "base/log.h"
#include "base/random.h"
#include "data/convert.h"
#include "data/files/source.h"
#include "data/readers/layout.h"
#include "data/samples/own_ids.h"
#include "data/samples/unique_ids.h"
#include "data/token_cache.h"

/* A token file that the user names may have been made for another run altogether. */
static bool check_origin(const Dataset *dataset, Error *error) {
    const TokenFileInfo *made = &dataset->file.description;
    const DataSpec *spec = &dataset->spec;
    if (strcmp(made->task, spec->task->name) != 0 || made->encoder_decoder != spec->encoder_decoder)
        return input_error(error,
                           "the token file is for task %.80s with %s model, not for this run's %s; "
                           "make it again with `tokenize`",
                           made->task, made->encoder_decoder ? "an encoder-decoder" : "an encoder",
                           spec->task->name);
    const Vocabulary *vocabulary = spec->tokenizer ? tokenizer_vocabulary(spec->tokenizer) : NULL;
    if (!vocabulary || made->tokenizer == 0 || made->tokenizer == vocabulary->fingerprint)
        return true;
    if (made->specials.size != vocabulary->size)
        return input_error(
            error,
            "the token file was made with a vocabulary of %d tokens, but this tokenizer "
            "has %d; make it again with `tokenize`",
            made->specials.size, vocabulary->size);
    log_warning(
        "%s was made with another tokenizer of the same size; if its ids mean other tokens, "
        "make it again with `tokenize`",
        dataset->path);
    return true;
}

/* Whether validation is the start of the training split's token file. */
static bool shares_token_file(const DataSpec *spec) {
    return spec_holds_out(spec) && !spec_holds_out_rows(spec);
}

/* Sets `first` and the count, from the share held out and the limit on samples. */
static bool choose_records(Dataset *dataset, Error *error) {
    const DataOptions *options = &dataset->spec.options;
    int64_t end = dataset->file.count;
    if (shares_token_file(&dataset->spec) && dataset->split != SPLIT_TEST) {
        int64_t held = max64(end * options->validation_split_percentage / 100, 1);
        if (held == end)
            return input_error(error,
                               "one example cannot serve both training and validation; add text, "
                               "lower max_seq_length, or give a validation_file");
        *(dataset->split == SPLIT_TRAIN ? &dataset->first : &end) = held;
    }
    int64_t count = end - dataset->first, limit = options->max_samples[dataset->split];
    if (limit > 0 && dataset->split == SPLIT_TRAIN) {
        count = min64(count, limit);
    } else if (limit > 0) { /* The limit counts rows, since a row is scored on all its windows. */
        for (count = 0; dataset->first + count < end; count++)
            if (!token_file_get(&dataset->file, dataset->first + count).continues && limit-- == 0)
                break;
    }
    dataset->info.count = count;
    return true;
}

static bool needs_noise(const Dataset *dataset, const Record *record) {
    return dataset->spec.task->noise && !record->answered;
}

static bool check_specials(const Dataset *dataset, int32_t longest, Error *error) {
    const SpecialIds *specials = &dataset->specials;
    const DataSpec *spec = &dataset->spec;
    int32_t size = spec->vocabulary_size;
    if (specials->size <= 0)
        return input_error(error, "ids without \"labels\" need the tokenizer's special tokens; "
                                  "name one with tokenizer_name, or add \"labels\"");
    if (specials->size > size)
        return input_error(
            error, "the tokenizer has %d tokens, but the model only %d; use the model's own",
            specials->size, size);
    return spec->task->noise->check_tokens(spec, specials, longest, error);
}

static bool all_below(const int32_t *ids, int32_t count, int32_t limit) {
    uint32_t highest = 0;
    for (int32_t i = 0; i < count; i++)
        highest = (uint32_t)ids[i] > highest ? (uint32_t)ids[i] : highest;
    return highest < (uint32_t)limit;
}

static bool types_fit(const Example *example, int32_t type_count) {
    uint8_t highest = 0;
    for (int32_t i = 0; example->types && i < example->length; i++)
        highest = example->types[i] > highest ? example->types[i] : highest;
    return type_count == 0 || highest < type_count;
}

/* The lengths of the record's example, or upper bounds on them if it still needs its noise. */
static Lengths lengths_of(const Dataset *dataset, const Record *record) {
    const Example *example = &record->example;
    if ((dataset->spec.task->features & FEATURE_EMBEDDINGS) && example->text_starts) {
        int64_t longest = 0;
        for (int32_t i = 0; i < example->text_count; i++)
            longest = max64(longest, example_text(example, i).length);
        return (Lengths){(int32_t)longest, example->text_count};
    }
    if (!needs_noise(dataset, record))
        return (Lengths){example->length, example->target_length};
    return dataset->spec.task->noise->lengths(&dataset->spec.options,
                                              (int32_t)min64(example->length, INT32_MAX / 4));
}

static bool check_record(const Dataset *dataset, const Record *record, Lengths limits,
                         Error *error) {
    const DataSpec *spec = &dataset->spec;
    const Example *example = &record->example;
    Lengths lengths = lengths_of(dataset, record);
    if ((!record->answered && example->target_length > 0) || !spec->task->is_well_formed(record))
        return input_error(error, "it is not an example of task %s", spec->task->name);
    if (!record->answered && dataset->split != SPLIT_TEST && !spec->task->noise)
        return input_error(error, "it has no answer, so the file can serve only as test_file");
    if (lengths.source > limits.source)
        return input_error(error,
                           "it has %d tokens, but max_seq_length is %d; raise that, or make the "
                           "token file again",
                           lengths.source, limits.source);
    if (lengths.target > limits.target)
        return input_error(error,
                           "it has %d targets, but only %d fit; raise max_target_length, or make "
                           "the token file again",
                           lengths.target, limits.target);
    if (!all_below(example->ids, example->length, spec->vocabulary_size) ||
        !all_below(example->targets, example->target_length, spec->vocabulary_size))
        return input_error(error,
                           "it holds an id outside the model's vocabulary of %d; use this model's "
                           "tokenizer",
                           spec->vocabulary_size);
    return types_fit(example, spec->type_count) ||
           input_error(error, "it holds a token type beyond the model's %d", spec->type_count);
}

/* Checks every example against the model, and measures them. */
static bool check_records(Dataset *dataset, Error *error) {
    DatasetInfo *info = &dataset->info;
    Lengths limits = spec_longest(&dataset->spec, dataset->split);
    int32_t longest_plain = 0;
    info->has_answers = true;
    for (int64_t i = 0; i < info->count; i++) {
        Record record = token_file_scan(&dataset->file, dataset->first + i);
        if (!check_record(dataset, &record, limits, error))
            return error_within(error, "example %.*s", SLICE_ARG(record.id));
        Lengths lengths = lengths_of(dataset, &record);
        info->tokens += needs_noise(dataset, &record) ? lengths.source : record.example.length;
        info->longest.source = (int32_t)max64(info->longest.source, lengths.source);
        info->longest.target = (int32_t)max64(info->longest.target, lengths.target);
        if (needs_noise(dataset, &record))
            longest_plain = (int32_t)max64(longest_plain, record.example.length);
        else
            info->has_answers &= record.answered;
    }
    info->storage_bytes = (size_t)noise_storage(longest_plain) * sizeof(int32_t);
    return longest_plain == 0 || check_specials(dataset, longest_plain, error);
}

static uint64_t fingerprint_of(const Dataset *dataset) {
    const DataOptions *options = &dataset->spec.options;
    uint64_t key = random_at(dataset->file.fingerprint, (uint64_t)dataset->first);
    key = random_at(key, (uint64_t)dataset->info.count);
    if (dataset->spec.task->noise) {
        key = random_at(key, (uint64_t)llround(options->mlm_probability * 1e9));
        key = random_at(key, (uint64_t)llround(options->mean_noise_span_length * 1e6));
    }
    return key;
}

/* Prediction files are keyed by id. */
static void warn_of_repeated_ids(const Dataset *dataset) {
    UniqueIds ids = {0};
    Tally tally = {0};
    for (int64_t i = 0; i < dataset->info.count; i++) {
        const Record record = token_file_scan(&dataset->file, dataset->first + i);
        if (!record.continues && !slice_equal(slice_of(unique_ids_add(&ids, record.id)), record.id))
            tally_id(&tally, TALLY_REPEATED_ID, record.id);
    }
    unique_ids_free(&ids);
    char *warning = tally_describe(&tally, TALLY_REPEATED_ID);
    if (warning)
        log_warning("%s: %s", dataset->source, warning);
    free(warning);
}

static bool prepare(Dataset *dataset, const Dataset *leader, Error *error) {
    const DataSpec *spec = &dataset->spec;
    dataset->specials =
        spec->tokenizer ? special_ids_of(spec->tokenizer) : dataset->file.description.specials;
    if (!check_origin(dataset, error) || !choose_records(dataset, error) ||
        !check_records(dataset, error))
        return false;
    if (dataset->split != SPLIT_TRAIN && !spec->task->noise)
        warn_of_repeated_ids(dataset);
    dataset->info.path = dataset->path;
    dataset->info.fingerprint = fingerprint_of(dataset);
    return !spec->task->open || spec->task->open(dataset, leader, error);
}

/* Sets the dataset's file and path. `owner` is the split that the token file is made for. */
static bool open_token_file(Dataset *dataset, Split owner, const Dataset *leader, Error *error) {
    const bool is_shared = owner != dataset->split && leader;
    if (!is_shared && !is_token_file(dataset->source)) {
        dataset->path = token_cache_open(&dataset->spec, owner, &dataset->file, error);
        return dataset->path;
    }
    dataset->path = xstrdup(is_shared ? leader->path : dataset->source);
    return convert_check_divisible(dataset->source, &dataset->spec, owner, error) &&
           token_file_open(&dataset->file, dataset->path, error);
}

static void repeat_notes(const Dataset *dataset) {
    JSON_EACH(note, dataset->file.notes) {
        if (json_text(note))
            log_warning("%s: %s", dataset->source, note->text);
    }
}

char *dataset_guessed_names(const Dataset *leader) {
    if (!leader || !dataset_is_from_text(leader))
        return NULL;
    char **files = source_files(spec_file(&leader->spec, leader->split), &(Error){0});
    const bool is_table = files && (strcasestr(files[0], ".csv") || strcasestr(files[0], ".tsv"));
    char *names = is_table ? layout_guess_names(files[0], &leader->spec.options) : NULL;
    paths_free(files);
    return names;
}

/* A glob or a folder easily takes in the file that was meant for evaluation. */
static void warn_of_shared_files(const DataSpec *spec, Split split) {
    const char *const *sources = spec->options.files;
    if (!sources[SPLIT_TRAIN] || !sources[split] ||
        strcmp(sources[split], sources[SPLIT_TRAIN]) == 0)
        return;
    char **trained = source_files(sources[SPLIT_TRAIN], &(Error){0});
    char **own = source_files(sources[split], &(Error){0});
    const char *shared = arrlen(trained) > 1 ? source_find_shared(own, trained) : NULL;
    if (shared)
        log_warning("%s is also among the training files, so its scores will be too good", shared);
    paths_free(trained);
    paths_free(own);
}

Dataset *dataset_open(const DataSpec *spec, Split split, const Dataset *leader, Error *error) {
    ASSERT(spec_has_split(spec, split));
    Dataset *dataset = NEW(Dataset, 1);
    dataset->spec = *spec;
    dataset->split = split;
    dataset->source = xstrdup(source_label(spec_file(spec, split)).text);
    if (leader)
        dataset->spec.settled_columns = leader->file.description.columns;
    if (leader && leader->split == SPLIT_TRAIN)
        warn_of_shared_files(spec, split);
    if (spec->task->settle_options)
        spec->task->settle_options(&dataset->spec, split, leader);

    const Split owner = split == SPLIT_VALIDATION && shares_token_file(spec) ? SPLIT_TRAIN : split;
    char *leader_names = dataset_guessed_names(leader);
    dataset->spec.options.leader_column_names = leader_names;
    bool ok = open_token_file(dataset, owner, leader, error);
    dataset->spec.options.leader_column_names = NULL;
    free(leader_names);
    dataset->spec.settled_columns = (ColumnsRead){0}; /* The leader may be closed first. */
    if (ok && (owner == split || !leader))
        repeat_notes(dataset);
    if (ok && (prepare(dataset, leader, error) || error_within(error, "%s", dataset->source)))
        return dataset;
    dataset_close(dataset);
    return NULL;
}

Dataset *dataset_open_empty(const DataSpec *spec, Error *error) {
    Dataset *dataset = NEW(Dataset, 1);
    *dataset = (Dataset){.info = {.longest = spec_longest(spec, SPLIT_TEST), .storage_bytes = 1},
                         .spec = *spec,
                         .split = SPLIT_TEST,
                         .source = xstrdup("the input"),
                         .specials = special_ids_of(spec->tokenizer)};
    if (spec->task->settle_options)
        spec->task->settle_options(&dataset->spec, SPLIT_TEST, NULL);
    if (spec->task->open && !spec->task->open(dataset, NULL, error)) {
        dataset_close(dataset);
        return NULL;
    }
    dataset->info.has_answers = false;
    return dataset;
}

void dataset_hold(Dataset *dataset, Slice records) {
    token_file_hold(&dataset->file, records);
    dataset->info.count = dataset->file.count;
}

void dataset_close(Dataset *dataset) {
    if (!dataset)
        return;
    if (dataset->task_state)
        dataset->spec.task->close(dataset->task_state);
    token_file_close(&dataset->file);
    free(dataset->source);
    free(dataset->path);
    free(dataset);
}

const DatasetInfo *dataset_info(const Dataset *dataset) {
    return &dataset->info;
}

Record dataset_record(const Dataset *dataset, int64_t index) {
    ASSERT(index >= 0 && index < dataset->info.count);
    Record record = token_file_get(&dataset->file, dataset->first + index);
    if (dataset->spec.type_count == 0)
        record.example.types = NULL;
    if (dataset->spec.task->set_labels)
        dataset->spec.task->set_labels(dataset, &record);
    return record;
}

void dataset_example(const Dataset *dataset, int64_t index, int64_t epoch, void *storage,
                     Example *example) {
    const DataSpec *spec = &dataset->spec;
    token_file_check_unchanged(&dataset->file);
    Record record = dataset_record(dataset, index);
    *example = record.example;
    if (spec->task->fill_labels)
        spec->task->fill_labels(dataset, &record, storage, example);
    if (!needs_noise(dataset, &record))
        return;
    uint64_t key = random_at(random_at(spec->seed, RANDOM_MASKING), dataset->split);
    key = random_at(key, dataset->split == SPLIT_TRAIN ? (uint64_t)epoch : 0);
    key = random_at(key, (uint64_t)index);
    spec->task->noise->apply(&spec->options, &dataset->specials, key, storage, example);
}

void dataset_print(const Dataset *dataset, FILE *stream) {
    JsonWriter out = {.stream = stream};
    void *storage = xmalloc(dataset->info.storage_bytes);
    for (int64_t i = 0; i < dataset->info.count && !ferror(stream); i++) {
        Record record = dataset_record(dataset, i);
        dataset_example(dataset, i, 0, storage, &record.example);
        json_begin_object(&out, NULL);
        own_ids_print_source(&out, &dataset->spec, &record);
        if (dataset->info.has_answers)
            dataset->spec.task->ids->print_answer(&out, dataset, &record);
        json_end(&out);
    }
    free(storage);
}
