#include "tasks/generation.h"

#include <math.h>

#include "base/containers.h"
#include "data/samples/own_ids.h"

static bool read_target_ids(IdReader *reader, Record *record, Error *error) {
    record->answered = row_get(&reader->table->row, "labels");
    if (!record->answered)
        return true;
    if (!own_ids_read_list(reader, "labels", reader->spec->vocabulary_size, true, &reader->numbers,
                           error))
        return false;
    arrsetlen(reader->targets, 0);
    for (int64_t i = 0; i < arrlen(reader->numbers); i++) {
        if (reader->numbers[i] == IGNORED_LABEL)
            continue;
        if (arrlen(reader->targets) < i)
            return table_reject(reader->table, error, "\"labels\" may hold -100 only at its end");
        arrput(reader->targets, reader->numbers[i]);
    }
    if (arrlen(reader->targets) == 0)
        return table_reject(reader->table, error,
                            "\"labels\" is empty; give at least an end token");
    return own_ids_set_targets(reader, &record->example, error);
}

static void print_target_ids(JsonWriter *out, const Dataset *dataset, const Record *record) {
    own_ids_print_list(out, "labels", record->example.targets, record->example.target_length);
}

const IdFormat TARGET_IDS = {"\"labels\"", read_target_ids, print_target_ids};

bool generation_resolve_lengths(DataOptions *options, int64_t fallback, Error *error) {
    return option_resolve("max_target_length", &options->max_target_length, fallback, 2,
                          MOST_SEQUENCE_LENGTH, error) &&
           option_resolve("val_max_target_length", &options->val_max_target_length,
                          options->max_target_length, 2, MOST_SEQUENCE_LENGTH, error);
}

int32_t generation_longest_target(const DataOptions *options, Split split) {
    return (int32_t)(split == SPLIT_TRAIN ? options->max_target_length
                                          : options->val_max_target_length);
}

void generation_encode(RecordBuilder *builder, const Sample *sample, const Slice *parts,
                       int count) {
    const DataOptions *options = &builder->spec->options;
    arrsetlen(builder->text, 0);
    if (options->source_prefix)
        buffer_append(&builder->text, slice_of(options->source_prefix));
    for (int i = 0; i < count; i++)
        buffer_append(&builder->text, parts[i]);

    Record record = {.id = sample->id, .answered = sample->answered};
    builder_set_text(builder, sample, buffer_slice(builder->text), options->max_seq_length,
                     &record);
    if (sample->answered)
        builder_set_target(builder, sample, &record);
    /* Outputs are scored against the whole text of the answer, which its tokens may not give back.
     */
    record.has_text = builder->split != SPLIT_TRAIN;
    if (record.has_text)
        record.answers = sample->answers;
    builder_add(builder, &record);
}

bool generation_is_well_formed(const Record *record) {
    const Example *example = &record->example;
    return !record->continues &&
           (!record->answered || (example->target_length > 0 && !example->masked));
}

void generation_add_output(Predictions *predictions, int64_t index, const ExampleOutput *output) {
    const Dataset *dataset = predictions->dataset;
    const Example example = dataset_record(dataset, index).example;
    int32_t count = output->count;
    /* For gen_len, the scripts count the tokens that are not padding. */
    const Tokenizer *tokenizer = dataset->spec.tokenizer;
    for (int32_t i = 0; i < count; i++)
        predictions->tokens +=
            !tokenizer || output->ids[i] != tokenizer_vocabulary(tokenizer)->padding;
    /* With no tokenizer, only the target can tell which id is the end token. */
    if (!tokenizer && count > 0 && example.target_length > 0 &&
        output->ids[count - 1] == example.targets[example.target_length - 1])
        count--;
    Prediction *prediction = predictions_row_for(predictions, index);
    append_decoded(&prediction->text, dataset, output->ids, count);
    prediction->value = output->log_probs ? exp((double)*output->log_probs) : NAN;
}

char *generation_answers(const Dataset *dataset, const Prediction *prediction) {
    const Record record = dataset_record(dataset, prediction->example);
    const Example *example = &record.example;
    char *answers = NULL;
    if (record.has_text && dataset->spec.tokenizer) {
        buffer_append(&answers, record.answers);
        return answers;
    }
    if (example->target_length > 0)
        append_decoded(&answers, dataset, example->targets,
                       example->target_length - !dataset->spec.tokenizer);
    if (answers)
        list_close_item(&answers);
    return answers;
}
