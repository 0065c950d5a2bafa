#include "commands/predict/predictor.h"

#include "base/containers.h"
#include "base/text.h"
#include "training/evaluate.h"

/* A GPU is given many batches at once, so that it computes while the host scores. */
enum { GPU_BATCHES = 16, MOST_BATCHES = 64, MOST_WAITING_BYTES = 32 * MIB };

static void add_row(Predictor *predictor, Slice id, char *kept, char *fault) {
    arrput(predictor->waiting, ((WaitingRow){xstrndup(id.bytes, id.length), kept, fault}));
    predictor->kept_bytes += kept ? (int64_t)strlen(kept) : 0;
    predictor->rows++;
}

static int64_t count_records(Slice packed) {
    int64_t count = 0;
    for (; packed.length > 0; count++) {
        const int64_t size = record_unpack(packed.bytes, (int64_t)packed.length, &(Record){0});
        ASSERT(size > 0);
        packed = slice_between(packed, (size_t)size, packed.length);
    }
    return count;
}

void predictor_add_sample(Predictor *predictor, const Sample *sample, char *kept) {
    RecordBuilder *builder = &predictor->builder;
    builder->spec = &predictor->run->datasets[SPLIT_TEST]->spec;
    builder->split = SPLIT_TEST;
    builder->tally.file = sample->file;
    /* The builder knows a text by its address, and a reader puts each row where the last was. */
    builder->second_text = (Slice){0};
    Sample unanswered = *sample;
    unanswered.answered = false;
    const size_t before = arrlenu(builder->records);
    builder->spec->task->encode(builder, &unanswered);
    const Slice all = buffer_slice(builder->records);
    predictor->examples += count_records(slice_between(all, before, all.length));
    add_row(predictor, sample->id, kept, NULL);
}

void predictor_add_bad_row(Predictor *predictor, Slice id, char *kept, const char *fault) {
    add_row(predictor, id, kept, xstrdup(fault));
    predictor->bad_rows++;
}

void predictor_add_record(Predictor *predictor, Record record) {
    record.answered = false;
    builder_add(&predictor->builder, &record);
    predictor->examples++;
    if (!record.continues)
        add_row(predictor, record.id, NULL, NULL);
}

/* It waits for whole batches where it can. They are then the batches that a run would make of the
 * same file, and so give the same digits. */
bool predictor_is_full(const Predictor *predictor) {
    const Run *run = predictor->run;
    const int64_t batch = run->planner.chosen.eval_batch, examples = predictor->examples;
    const int64_t wanted = run->device_kind == DEVICE_CUDA ? GPU_BATCHES * batch : batch;
    return (examples >= wanted && examples % batch == 0) ||
           max64(examples, arrlen(predictor->waiting)) >= MOST_BATCHES * batch ||
           arrlen(predictor->builder.records) + predictor->kept_bytes >= MOST_WAITING_BYTES;
}

static bool put_kept(JsonWriter *out, const char *kept, Error *error) {
    Json *columns = json_parse(kept, strlen(kept), JSON_STRICT, "keep_columns", 1, error);
    if (!columns)
        return false;
    JSON_EACH(column, columns) {
        json_put_value(out, column->key, column);
    }
    json_free(columns);
    return true;
}

static bool put_lines(const Predictor *predictor, const Scorer *scorer, FILE *stream,
                      Error *error) {
    JsonWriter out = {.stream = stream};
    int64_t answered = 0;
    for (int64_t i = 0; i < arrlen(predictor->waiting); i++) {
        const WaitingRow *row = &predictor->waiting[i];
        json_begin_object(&out, NULL);
        json_put_string(&out, "id", row->id);
        if (row->kept && !put_kept(&out, row->kept, error))
            return false;
        if (row->fault)
            json_put_string(&out, "error", row->fault);
        else
            scorer_put_fields(scorer, answered++, &out);
        json_end(&out);
    }
    return true;
}

static void forget_rows(Predictor *predictor) {
    for (int64_t i = 0; i < arrlen(predictor->waiting); i++) {
        free(predictor->waiting[i].id);
        free(predictor->waiting[i].kept);
        free(predictor->waiting[i].fault);
    }
    arrsetlen(predictor->waiting, 0);
    arrsetlen(predictor->builder.records, 0);
    predictor->examples = predictor->kept_bytes = 0;
}

bool predictor_answer(Predictor *predictor, Error *error) {
    if (arrlen(predictor->waiting) == 0)
        return true;
    Run *run = predictor->run;
    Dataset *dataset = run->datasets[SPLIT_TEST];
    dataset_hold(dataset, buffer_slice(predictor->builder.records));
    Scorer *scorer = scorer_open(dataset);
    if (predictor->examples > 0)
        predictor->overflowed |=
            !evaluation_predict(run->trainer.engine, &run->planner.chosen, dataset, scorer);
    TextStream lines;
    FILE *stream = text_stream_open(&lines);
    bool ok = scorer_finish(scorer, NULL, NULL, &(Metrics){0}, error) &&
              put_lines(predictor, scorer, stream, error);
    text_stream_close(&lines);
    ok = ok && output_write(predictor->output, (Slice){lines.text, lines.length}, error);
    free(lines.text);
    scorer_close(scorer);
    forget_rows(predictor);
    return ok;
}

void predictor_free(Predictor *predictor) {
    forget_rows(predictor);
    arrfree(predictor->waiting);
    builder_free(&predictor->builder);
}
