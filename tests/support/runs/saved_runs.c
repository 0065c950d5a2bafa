#include "tests/support/runs/saved_runs.h"

#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/folder.h"
#include "commands/commands.h"
#include "model/hf/adapter/adapter.h"

const char *micro_bert(void) {
    const char *examples = "";
    for (int i = 0; i < 10; i++)
        examples = test_format("%s{\"input_ids\": [1, %d, %d, %d, 2], \"start\": %d, \"end\": 3}\n",
                               examples, 3 + i % 5, 3 + i / 2, 3 + i % 3, 1 + i % 3);
    test_write("micro.jsonl", examples);
    test_write("micro/config.json",
               "{\"model_type\": \"bert\", \"vocab_size\": 8, \"hidden_size\": 8, "
               "\"num_hidden_layers\": 1, \"num_attention_heads\": 1, \"intermediate_size\": 8, "
               "\"max_position_embeddings\": 8}");
    return "--config_name micro --task qa --train_file micro.jsonl --max_seq_length 8 "
           "--doc_stride 1 --device cpu --per_device_train_batch_size 2 --learning_rate 0.01";
}

int train_here(const char *format, ...) {
    char *arguments;
    va_list args;
    va_start(args, format);
    CHECK(vasprintf(&arguments, format, args) >= 0);
    va_end(args);
    CHECK(fprintf(stderr, "train %s\n", arguments) > 0 && dup2(STDERR_FILENO, STDOUT_FILENO) >= 0);
    int argc;
    char **argv = split_arguments(arguments, &argc);
    free(arguments);
    const bool ok = command_train(argc, argv, &test_error);
    CHECK(fflush(stdout) == 0);
    return ok ? EXIT_DONE : (int)test_error.status;
}

static bool is_timing(const char *key) {
    return strstr(key, "_ms") || strstr(key, "_runtime") || strstr(key, "_per_second");
}

static const char *spelling(const Json *value) {
    return json_is(value, JSON_NUMBER) ? value->text
           : json_is(value, JSON_BOOL) ? (value->boolean ? "true" : "false")
                                       : json_type_name(value);
}

void check_same_run(const char *a, const char *b) {
    const Json *first = read_log(a), *second = read_log(b);
    CHECK_INT(second->length, first->length);
    for (size_t line = 0; line < first->length; line++) {
        JSON_EACH(value, &first->items[line]) {
            const char *other = spelling(json_get(&second->items[line], value->key));
            if (!is_timing(value->key) && strcmp(spelling(value), other) != 0)
                FAIL("line %zu: %s is %s in %s and %s in %s", line + 1, value->key, spelling(value),
                     a, other, b);
        }
    }
    const char *weights = folder_is_adapter(a) ? ADAPTER_WEIGHTS_FILE : "model.safetensors";
    CHECK(same_files(path_in(a, weights).text, path_in(b, weights).text));
}

const char *names_in(const char *folder, const char *part) {
    Names names;
    CHECK_OK(folder_list(folder, &names, &test_error));
    const char *list = "";
    for (int i = 0; i < names.count; i++)
        if (strstr(names.items[i]->d_name, part))
            list = test_format("%s%s%s", list, *list ? " " : "", names.items[i]->d_name);
    names_free(&names);
    return list;
}
