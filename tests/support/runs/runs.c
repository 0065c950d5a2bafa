#include "tests/support/runs/runs.h"

#include <fcntl.h>
#include <spawn.h>
#include <stdarg.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/containers.h"
#include "base/file.h"
#include "base/json_writer.h"
#include "base/random.h"

static void **kept;

static void *keep(void *block) {
    arrput(kept, block);
    return block;
}

/* A model can learn these examples: the answer is the position of token 7, and a target repeats the
 * start of its source. */
static const char *write_examples(const char *name, int examples, bool full, bool targets) {
    const char *path = test_format("%s-%d-%d.jsonl", name, examples, full);
    JsonWriter out = {.stream = fopen(path, "we")};
    CHECK(out.stream);
    for (int i = 0; i < examples; i++) {
        const uint64_t key = random_at(11, (uint64_t)i);
        const int64_t length =
            full ? TINY_LENGTH : 5 + random_below(random_at(key, 0), TINY_LENGTH - 4);
        const int64_t answer = 1 + random_below(random_at(key, 1), length - 1);
        int64_t ids[TINY_LENGTH];
        json_begin_object(&out, NULL);
        json_put_string(&out, "id", test_format("example-%d", i));
        json_begin_array(&out, "input_ids");
        for (int64_t at = 0; at < length; at++) {
            ids[at] = at == answer
                          ? 7
                          : 8 + random_below(random_at(key, 2 + (uint64_t)at), TINY_VOCABULARY - 8);
            json_put_int(&out, NULL, ids[at]);
        }
        json_end(&out);
        if (targets) {
            json_begin_array(&out, "labels");
            for (int64_t at = 0; at < (full ? TINY_TARGET - 1 : min64(answer, TINY_TARGET - 1));
                 at++)
                json_put_int(&out, NULL, ids[at]);
            json_put_int(&out, NULL, 1);
            json_end(&out);
        } else {
            json_put_int(&out, "start", answer);
            json_put_int(&out, "end", answer);
        }
        json_end(&out);
    }
    CHECK(fclose(out.stream) == 0);
    return path;
}

/* `more` is further keys of the config, each with a comma before it. */
static const char *tiny_encoder(const char *type, const char *more, int head_size, int layers,
                                int examples, bool full) {
    const char *config = test_write(
        test_format("%s-%d-%d/config.json", type, layers, head_size),
        test_format("{\"model_type\": \"%s\", \"vocab_size\": %d, \"hidden_size\": %d, "
                    "\"num_hidden_layers\": %d, \"num_attention_heads\": 2, "
                    "\"intermediate_size\": %d, \"max_position_embeddings\": 64%s}",
                    type, TINY_VOCABULARY, 2 * head_size, layers, head_size < 8 ? 16 : 256, more));
    return test_format(
        "--config_name %s --task qa --train_file %s --max_seq_length %d --doc_stride 8", config,
        write_examples("spans", examples, full, false), TINY_LENGTH);
}

const char *tiny_bert_with_heads(int head_size, int layers, int examples, bool full) {
    return tiny_encoder("bert", "", head_size, layers, examples, full);
}

const char *tiny_modernbert(int head_size, int examples) {
    return tiny_encoder("modernbert", ", \"local_attention\": 8", head_size, 2, examples, false);
}

const char *tiny_mpnet(int head_size, int examples) {
    return tiny_encoder("mpnet", "", head_size, 2, examples, false);
}

const char *tiny_deberta(int head_size, int layers, int examples, bool convolution) {
    const char *more =
        test_format(", \"position_biased_input\": false, \"relative_attention\": true, "
                    "\"pos_att_type\": \"p2c|c2p\", \"position_buckets\": 8, "
                    "\"max_relative_positions\": 12, \"norm_rel_ebd\": \"layer_norm\", %s",
                    convolution ? "\"conv_kernel_size\": 3" : "\"share_att_key\": true");
    return tiny_encoder("deberta-v2", more, head_size, layers, examples, false);
}

const char *tiny_t5_with_heads(int head_size, int layers, int examples, bool full) {
    const int width = head_size < 8 ? 2 * head_size : 64;
    const char *config = test_write(
        test_format("t5-%d-%d/config.json", layers, head_size),
        test_format("{\"model_type\": \"t5\", \"vocab_size\": %d, \"d_model\": %d, \"d_kv\": %d, "
                    "\"num_layers\": %d, \"num_heads\": 2, \"d_ff\": %d, \"pad_token_id\": 0, "
                    "\"eos_token_id\": 1, \"decoder_start_token_id\": 0}",
                    TINY_VOCABULARY, width, head_size, layers, 2 * width));
    return test_format("--config_name %s --task seq2seq --train_file %s --max_source_length %d "
                       "--max_target_length %d",
                       config, write_examples("pairs", examples, full, true), TINY_LENGTH,
                       TINY_TARGET);
}

const char *tiny_bert(int layers, int examples, bool full) {
    return tiny_bert_with_heads(32, layers, examples, full);
}

const char *tiny_t5(int layers, int examples, bool full) {
    return tiny_t5_with_heads(32, layers, examples, full);
}

const char *with_masked_words(const char *model, int examples) {
    const char *lines = "";
    for (int i = 0; i < examples; i++) {
        const int word = 8 + 37 * i % 100;
        lines =
            test_format("%s{\"input_ids\": [%d, 4, %d, 4%s], \"labels\": [-100, %d, -100, 9%s]}\n",
                        lines, word, word + 1, i % 3 ? ", 9" : "", word, i % 3 ? ", -100" : "");
    }
    const int length = (int)(strstr(model, " --task") - model);
    return test_format("%.*s --task mlm --train_file %s --max_seq_length 8", length, model,
                       test_write("masked.jsonl", lines));
}

const char *tiny_masked_bert(int layers, int examples) {
    return with_masked_words(tiny_bert(layers, 1, false), examples);
}

char **split_arguments(const char *text, int *count) {
    char **words = keep(NEW(char *, strlen(text) + 1)), *rest = keep(xstrdup(text));
    *count = 0;
    for (char *word; (word = strsep(&rest, " "));)
        if (*word)
            words[(*count)++] = word;
    return words;
}

/* A test program is BUILD/tests/KIND/NAME or lies one folder deeper, and the program under test is
 * BUILD/train. */
const char *program_path(void) {
    char *self = keep(realpath("/proc/self/exe", NULL));
    CHECK(self);
    const int folder = (int)(strrchr(self, '/') - self);
    const char *path = test_format("%.*s/../../train", folder, self);
    return access(path, X_OK) == 0 ? path : test_format("%.*s/../../../train", folder, self);
}

static int spawn(bool captures, const char *format, va_list args) {
    char *arguments;
    CHECK(vasprintf(&arguments, format, args) >= 0);
    (void)fprintf(stderr, "train %s\n", (char *)keep(arguments));
    int count;
    char **argv = split_arguments(test_format("train %s", arguments), &count);

    posix_spawn_file_actions_t actions;
    CHECK_ERRNO(posix_spawn_file_actions_init(&actions));
    const int flags = O_WRONLY | O_CREAT | O_TRUNC;
    if (captures) {
        CHECK_ERRNO(
            posix_spawn_file_actions_addopen(&actions, STDOUT_FILENO, "../out", flags, 0600));
        CHECK_ERRNO(
            posix_spawn_file_actions_addopen(&actions, STDERR_FILENO, "../err", flags, 0600));
    } else {
        CHECK_ERRNO(posix_spawn_file_actions_adddup2(&actions, STDERR_FILENO, STDOUT_FILENO));
    }
    pid_t child;
    CHECK_ERRNO(posix_spawn(&child, program_path(), &actions, NULL, argv, environ));
    CHECK_ERRNO(posix_spawn_file_actions_destroy(&actions));
    return child;
}

int program_wait(int process) {
    int status;
    CHECK(waitpid(process, &status, 0) == process);
    return WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
}

static Outcome outcome_of(int process) {
    const int status = program_wait(process);
    return (Outcome){status, read_text("../out"), read_text("../err")};
}

#define SPAWN(process, captures, format)         \
    va_list args;                                \
    va_start(args, format);                      \
    int process = spawn(captures, format, args); \
    va_end(args)

int program_start(const char *format, ...) {
    SPAWN(process, false, format);
    return process;
}

Outcome program(const char *format, ...) {
    SPAWN(process, true, format);
    return outcome_of(process);
}

Outcome program_ok(const char *format, ...) {
    SPAWN(process, true, format);
    const Outcome outcome = outcome_of(process);
    if (outcome.status)
        FAIL("exit status %d:\n%s", outcome.status, outcome.err);
    return outcome;
}

const char *read_text(const char *path) {
    Mapping file;
    CHECK_OK(file_map(path, &file, &test_error));
    const char *text = test_format("%.*s", (int)file.size, file.bytes);
    file_unmap(&file);
    return text;
}

const Json *parse_json(const char *text) {
    Json *root = json_parse(text, strlen(text), JSON_STRICT, "output", 1, &test_error);
    CHECK_OK(root);
    return keep(root);
}

const Json *read_log(const char *folder) {
    char *lines = (char *)test_format("[%s", read_text(test_format("%s/log.jsonl", folder)));
    for (char *end = lines; (end = strchr(end, '\n'));)
        *end = end[1] ? ',' : ']';
    return parse_json(lines);
}

const Json *json_at(const Json *root, const char *path) {
    char *rest = (char *)test_format("%s", path);
    for (const char *key; (key = strsep(&rest, "."));)
        root = json_get(root, key);
    if (!root)
        FAIL("there is no %s", path);
    return root;
}

double number_at(const Json *root, const char *path) {
    double number;
    if (!json_to_double(json_at(root, path), &number))
        FAIL("%s is not a number", path);
    return number;
}

bool same_files(const char *a, const char *b) {
    Mapping x, y;
    CHECK_OK(file_map(a, &x, &test_error));
    CHECK_OK(file_map(b, &y, &test_error));
    const bool same = x.size == y.size && memcmp(x.bytes, y.bytes, (size_t)x.size) == 0;
    file_unmap(&x);
    file_unmap(&y);
    return same;
}
