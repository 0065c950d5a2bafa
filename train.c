/* Ballast: a trainer for BERT and T5. This file picks the command. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "backend/cuda/open.h"
#include "backend/host/update.h"
#include "base/file.h"
#include "base/log.h"
#include "commands/commands.h"
#include "config/config.h"

#define VERSION "0.1.0"

/* The program is `train` where it is built, and `ballast` once it is installed. */
static void print_usage(FILE *stream) {
    static const char *const FORMS[] = {
        "CONFIG... [--key value]...    train, evaluate, predict",
        "predict MODEL [FILE | -]      a JSON line of answers for each row",
        "predict MODEL --text T...     the same for texts; or --question Q --context C",
        "plan CONFIG... [--json]       memory by category and place; runs nothing",
        "sweep CONFIG... [--json]      speed and memory of each strategy, by batch size",
        "sweep --chart FILE            draw a sweep.csv again",
        "search CONFIG... --key a,b    a run for each combination of values, ranked",
        "tokenize CONFIG... [--json]   write the token files; --json prints each example",
        "cache [prune] [--json]        list the token files, or remove unused ones",
        "score DATA PREDICTIONS        SQuAD exact match and F1",
        "demo [--key value]...         fine-tune a small BERT, in about a minute",
        "--help | --version"};
    const char *name = program_invocation_short_name;
    (void)fputs("Ballast trains BERT and T5 from Hugging Face folders and DeepSpeed configs.\n\n",
                stream);
    for (int i = 0; i < COUNT_OF(FORMS); i++)
        (void)fprintf(stream, "  %s %s\n", name, FORMS[i]);
    (void)fprintf(
        stream,
        "\nLater configs override earlier ones, then comes the file after --deepspeed, and\n"
        "the other flags override all:\n\n"
        "  %s args.json --deepspeed ds.json --learning_rate 5e-5 --zero_optimization.stage=2\n\n"
        "predict also takes --text_pair, --query and --document, --keep_columns A,B to carry\n"
        "columns through, --output_file FILE, which may be a .csv, and --line_by_line.\n\n"
        "Exit status: 0 done, 2 bad config or input, 1 failed while running.\n\n",
        name);
}

static const struct {
    const char *word;
    bool (*run)(int argc, char *const *argv, Error *error);
} COMMANDS[] = {{"demo", command_demo},         {"plan", command_plan},
                {"sweep", command_sweep},       {"search", command_search},
                {"tokenize", command_tokenize}, {"cache", command_cache},
                {"score", command_score},       {"predict", command_predict}};

static bool has_flag(int argc, char *const *argv, const char *flag) {
    for (int i = 0; i < argc; i++)
        if (strcmp(argv[i], flag) == 0)
            return true;
    return false;
}

static bool dispatch(int argc, char *const *argv, Error *error) {
    if (has_flag(argc, argv, "--help") || has_flag(argc, argv, "-h")) {
        print_usage(stdout);
        config_print_keys(stdout);
        return true;
    }
    if (has_flag(argc, argv, "--version")) {
        char *cuda = cuda_describe_build();
        printf("Ballast " VERSION "\n%s\nhost optimizer: %s\n", cuda, host_simd_name());
        free(cuda);
        return true;
    }
    if (argc == 0) {
        print_usage(stderr);
        return input_error(error, "no config was given");
    }
    for (int i = 0; i < COUNT_OF(COMMANDS); i++)
        if (strcmp(argv[0], COMMANDS[i].word) == 0)
            return COMMANDS[i].run(argc - 1, argv + 1, error);
    return command_train(argc, argv, error);
}

int main(int argc, char **argv) {
    standard_streams_reserve();
    Error error;
    bool ok = dispatch(argc - 1, argv + 1, &error);
    if (ok && (fflush(stdout) != 0 || ferror(stdout)))
        ok = system_error(&error, "cannot write to standard output: %s", strerror(errno));
    if (ok)
        return EXIT_DONE;
    log_error("%s", error.message);
    return (int)error.status;
}
