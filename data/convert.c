#include "data/convert.h"

#include "base/containers.h"
#include "base/system/threads.h"
#include "data/files/source.h"
#include "data/record_builder.h"
#include "data/samples/holdout.h"
#include "data/samples/own_ids.h"

/* Samples are gathered into blocks, and the threads tokenize a batch of blocks at a time, while
 * one of them writes the previous batch. The records are written in order, so the file does not
 * depend on the number of threads. */
enum { BLOCK_SAMPLES = 128, BLOCK_BYTES = 64 * KIB, BATCH_BLOCKS = 64 };

typedef struct {
    Sample *samples;
    char **copies; /* of the texts that the samples point to */
    int64_t bytes;
    RecordBuilder builder;
} Block;

typedef struct {
    const DataSpec *spec;
    Split split;
    TokenWriter *writer;
    Tally *tally;
    Block blocks[BATCH_BLOCKS];
    int filled;
    char *unwritten[BATCH_BLOCKS]; /* the previous batch's records */

    /* Pre-training joins all lines and cuts the result into examples of this length. It is 0 when
     * each row is an example of its own. */
    int32_t joined_length;
    int32_t *joined;

    bool *held_out; /* for each sample, if a share of this file is held out; else NULL */
} Conversion;

static Slice copy_text(Block *block, Slice text) {
    if (!text.bytes)
        return text;
    char *copy = xmalloc(text.length + 1);
    memcpy(copy, text.bytes, text.length);
    copy[text.length] = '\0';
    arrput(block->copies, copy);
    block->bytes += (int64_t)text.length;
    return (Slice){copy, text.length};
}

static void block_add(Block *block, Sample sample) {
    const Sample *previous = arrlen(block->samples) > 0 ? &arrlast(block->samples) : NULL;
    bool same_context = previous && slice_equal(previous->second, sample.second);
    sample.second = same_context ? previous->second : copy_text(block, sample.second);
    sample.first = copy_text(block, sample.first);
    sample.answers = copy_text(block, sample.answers);
    sample.id = copy_text(block, sample.id);
    arrput(block->samples, sample);
}

static void block_clear(Block *block) {
    for (int64_t i = 0; i < arrlen(block->copies); i++)
        free(block->copies[i]);
    arrfree(block->copies);
    arrfree(block->samples);
    builder_free(&block->builder);
    *block = (Block){0};
}

static void encode_block(const Conversion *conversion, Block *block) {
    block->builder = (RecordBuilder){.spec = conversion->spec, .split = conversion->split};
    for (int64_t i = 0; i < arrlen(block->samples); i++) {
        block->builder.tally.file = block->samples[i].file;
        conversion->spec->task->encode(&block->builder, &block->samples[i]);
    }
}

static bool write_joined(Conversion *conversion, Error *error) {
    char *id = NULL, *packed = NULL;
    number_append(&id, (double)conversion->writer->count);
    Record record = {
        .id = buffer_slice(id),
        .example = {.ids = conversion->joined, .length = (int32_t)arrlen(conversion->joined)}};
    record_pack(&record, &packed);
    bool ok = token_writer_add(conversion->writer, buffer_slice(packed), error);
    arrsetlen(conversion->joined, 0);
    arrfree(id);
    arrfree(packed);
    return ok;
}

static bool join_lines(Conversion *conversion, Slice lines, Error *error) {
    while (lines.length > 0) {
        Record line;
        int64_t size = record_unpack(lines.bytes, (int64_t)lines.length, &line);
        ASSERT(size > 0);
        lines = slice_between(lines, (size_t)size, lines.length);
        for (int32_t i = 0; i < line.example.length; i++) {
            arrput(conversion->joined, line.example.ids[i]);
            if (arrlen(conversion->joined) == conversion->joined_length &&
                !write_joined(conversion, error))
                return false;
        }
    }
    return true;
}

static bool write_batch(Conversion *conversion, Error *error) {
    for (int i = 0; i < BATCH_BLOCKS; i++) {
        Slice records = buffer_slice(conversion->unwritten[i]);
        if (!(conversion->joined_length > 0 ? join_lines(conversion, records, error)
                                            : token_writer_add(conversion->writer, records, error)))
            return false;
        arrfree(conversion->unwritten[i]);
    }
    return true;
}

typedef struct {
    Conversion *conversion;
    Error *error;
    bool written;
} BatchWork;

/* Writing takes longest, so it comes first. */
static void write_or_encode(void *context, int64_t index, int thread) {
    BatchWork *work = context;
    if (index == 0)
        work->written = write_batch(work->conversion, work->error);
    else
        encode_block(work->conversion, &work->conversion->blocks[index - 1]);
}

/* Writes the previous batch, and leaves this one unwritten. */
static bool encode_batch(Conversion *conversion, Error *error) {
    BatchWork work = {.conversion = conversion, .error = error};
    threads_run(1 + BATCH_BLOCKS, write_or_encode, &work);
    if (!work.written)
        return false;
    for (int i = 0; i < BATCH_BLOCKS; i++) {
        Block *block = &conversion->blocks[i];
        conversion->unwritten[i] = block->builder.records;
        block->builder.records = NULL;
        tally_merge(conversion->tally, &block->builder.tally);
        block_clear(block);
    }
    conversion->filled = 0;
    return true;
}

static bool convert_samples(Conversion *conversion, SampleReader *reader, Error *error) {
    Sample sample;
    ReadResult result;
    for (int64_t i = 0; (result = samples_next(reader, &sample, error)) == READ_ONE; i++) {
        const bool held_out = i < arrlen(conversion->held_out) && conversion->held_out[i];
        if (conversion->held_out && held_out != (conversion->split == SPLIT_VALIDATION))
            continue;
        Block *block = &conversion->blocks[conversion->filled];
        block_add(block, sample);
        conversion->filled +=
            arrlen(block->samples) == BLOCK_SAMPLES || block->bytes >= BLOCK_BYTES;
        if (conversion->filled == BATCH_BLOCKS && !encode_batch(conversion, error))
            return false;
    }
    return result == READ_END && encode_batch(conversion, error) &&
           write_batch(conversion, error) &&
           (arrlen(conversion->joined) == 0 || write_joined(conversion, error));
}

static bool convert_text(SampleReader *reader, TokenWriter *writer, Error *error) {
    const DataSpec *spec = reader->spec;
    const char *path = reader->table->path;
    if (!spec->tokenizer)
        return input_error(error,
                           "%s: the file holds text, but the model has no tokenizer; name one with "
                           "tokenizer_name, or give token ids",
                           path);
    const DataOptions *options = &spec->options;
    Conversion *conversion = NEW(Conversion, 1);
    conversion->spec = spec;
    conversion->split = reader->split;
    conversion->writer = writer;
    conversion->tally = reader->tally;
    if (spec->task->noise && !options->line_by_line)
        conversion->joined_length = spec->task->noise->longest_text(options);

    const bool is_divided = reader->split != SPLIT_TEST && spec_holds_out_rows(spec);
    if (is_divided)
        conversion->held_out = holdout_choose(spec_file(spec, SPLIT_TRAIN), spec, error);
    const bool ok =
        (!is_divided || conversion->held_out) && convert_samples(conversion, reader, error);
    for (int i = 0; i < BATCH_BLOCKS; i++) {
        block_clear(&conversion->blocks[i]);
        arrfree(conversion->unwritten[i]);
    }
    arrfree(conversion->joined);
    arrfree(conversion->held_out);
    free(conversion);
    return ok;
}

static bool reject_empty(const char *source, const Tally *tally, Error *error) {
    char *reason = NULL;
    for (TallyKind kind = TALLY_KINDS; !reason && kind-- > 0;)
        reason = tally_describe(tally, kind);
    input_error(error, "%s: no row gives an example; %s", source_label(source).text,
                reason ? reason : "it is empty");
    free(reason);
    return false;
}

SpecialIds special_ids_of(const Tokenizer *tokenizer) {
    if (!tokenizer)
        return (SpecialIds){
            .first = -1, .last = -1, .padding = -1, .mask = -1, .end = -1, .first_sentinel = -1};
    const Vocabulary *vocabulary = tokenizer_vocabulary(tokenizer);
    return (SpecialIds){
        .size = vocabulary->size,
        .first = vocabulary->before.count > 0 ? vocabulary->before.ids[0] : -1,
        .last = vocabulary->after.count > 0 ? vocabulary->after.ids[0] : -1,
        .padding = vocabulary->padding,
        .mask = vocabulary->mask,
        .end = vocabulary->end,
        .first_sentinel = vocabulary->first_sentinel,
        .sentinels = vocabulary->sentinels,
    };
}

bool convert_check_divisible(const char *source, const DataSpec *spec, Split split, Error *error) {
    return split == SPLIT_TEST || !spec_holds_out_rows(spec) ||
           input_error(error,
                       "%s: validation_split_percentage divides rows of text, but this file holds "
                       "token ids; give the text, or a validation_file",
                       source_label(source).text);
}

bool convert_file(const char *source, const DataSpec *spec, Split split, TokenWriter *writer,
                  Error *error) {
    TokenFileInfo description = {.task = spec->task->name,
                                 .encoder_decoder = spec->encoder_decoder,
                                 .specials = special_ids_of(spec->tokenizer)};
    Tally tally = {0};
    Table table;
    SampleReader reader = {0};
    const int flags = spec->task->noise
                          ? TABLE_PREFER_PLAIN
                          : spec->task->table_flags | (split == SPLIT_TEST ? TABLE_TEST_FILE : 0);
    bool ok = table_open(&table, source, &spec->options, flags, &tally, error);
    if (ok && holds_own_ids(&table.header.row)) {
        description.numbered_labels = true;
        ok = convert_check_divisible(source, spec, split, error) &&
             own_ids_copy(&table, spec, split, writer, error);
    } else if (ok) {
        ok = samples_open(&reader, &table, spec, split, &tally, error) &&
             convert_text(&reader, writer, error);
        const Columns *columns = &reader.columns;
        description.columns = (ColumnsRead){columns->first, columns->second, columns->answer,
                                            columns->source_template};
        description.tokenizer = ok ? tokenizer_vocabulary(spec->tokenizer)->fingerprint : 0;
        if (ok && columns->answer)
            description.class_names = table_class_names(&table, columns->answer);
    }
    if (ok && (writer->count > 0 || reject_empty(source, &tally, error))) {
        ok = token_writer_commit(writer, &description, reader.spellings, &tally, error);
    } else {
        ok = false;
        token_writer_discard(writer);
    }
    samples_close(&reader);
    table_close(&table);
    return ok;
}
