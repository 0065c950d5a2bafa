/* `./train predict MODEL [FILE | -] [--text T]... [--key value]...` */
#include <sys/stat.h>

#include "base/containers.h"
#include "base/log.h"
#include "commands/commands.h"
#include "commands/predict/rows.h"
#include "config/remembered.h"
#include "data/files/source.h"
#include "run/inputs/tokenizer.h"
#include "run/saving/model_io.h"
#include "tasks/infer.h"
#include "tasks/registry.h"

enum { GPU_BATCH = 32 }; /* unless the model remembers its own */

typedef struct {
    Arguments arguments;
    Run run;
    TaskConfig trained;
    Input input;
    Output output;
} Command;

/* ---- The task ---- */

static bool open_input(Command *command, DataOptions options, int flags, Error *error) {
    options.is_known_column = task_knows_column;
    options.trained_columns = command->trained.column_list;
    options.leader_column_names = command->trained.column_names;
    if (command->input.is_typed && !command->input.is_open)
        log_note("type a text or a JSON object on each line, and Ctrl-D to end");
    return input_open(&command->input, &options, flags, error);
}

/* An encoder's head shows its task. An encoder-decoder has one head for all, so its input decides.
 */
static bool infer_task(Command *command, Error *error) {
    Run *run = &command->run;
    const Input *input = &command->input;
    const bool encoder_decoder = run->spec.encoder_decoder;
    const Task *task = task_claiming(run->folder);
    if (!task && encoder_decoder) {
        if (!open_input(command, run->config.data, 0, error))
            return false;
        const TaskClues clues = {.options = &run->config.data,
                                 .row = &input->table.header.row,
                                 .model = run->folder,
                                 .split = SPLIT_TEST};
        task = input->is_empty || input->holds_tokens ? NULL : task_from_clues(&clues, true);
    }
    task = task ? task : task_from_model(run->folder->class_name, encoder_decoder);
    if (!task) {
        char *names = task_list_names(TASKS_FOR_ENCODERS, " or ");
        input_error(error, "%s does not say what the model is for; set task to %s",
                    run->folder->config_path, names);
        free(names);
        return false;
    }
    log_note("the task is taken to be %s; set task for another", task->data.name);
    run->config.task = task->data.name;
    return true;
}

/* What the folder remembers holds only for the task that it was trained for. */
static bool choose_task(Command *command, Error *error) {
    Run *run = &command->run;
    Config *config = &run->config;
    TaskConfig *trained = &command->trained;
    if (!task_config_read(config->model_name_or_path, trained, error))
        return false;
    if (config->task && trained->task &&
        task_find(config->task, false) != task_find(trained->task, false))
        task_config_free(trained);
    if (!trained->task)
        return config->task || infer_task(command, error);
    config->task = trained->task;
    return config_take_remembered(config, trained->settings, trained->path, error);
}

/* A lone text is embedded as a document, unless its flag calls it a query. */
static void choose_prompt(const Arguments *arguments, DataOptions *options) {
    if (arguments->first.name && !arguments->second.name &&
        strcmp(arguments->first.name, "text") != 0 && options->query_prompt)
        options->document_prompt = options->query_prompt;
}

static bool open_task(Command *command, Error *error) {
    Run *run = &command->run;
    run->spec.ignores_answers = true;
    run->spec.label_count = run->folder->architecture.label_count;
    if (!choose_task(command, error) || !run_open_task(run, error) ||
        !tokenizer_open_for_run(&run->config, run->folder, &run->spec, &run->tokenizer, error))
        return false;
    choose_prompt(&command->arguments, &run->spec.options);
    run->datasets[SPLIT_TEST] = dataset_open_empty(&run->spec, error);
    return run->datasets[SPLIT_TEST];
}

/* ---- The model ---- */

static bool load_model(Run *run, Error *error) {
    if (!run_open_device(run, error) || !run_build_model(run, error))
        return false;
    run->source = weight_source_open(run->folder, run->model,
                                     (WeightSourceOptions){.must_be_trained = true}, error);
    if (!run->config.eval_batch_size && run->device_kind == DEVICE_CUDA)
        run->config.eval_batch_size = GPU_BATCH;
    if (!run->source ||
        !run_tuning_check_base(&run->tuning, run->folder, run->model, run->source, error) ||
        !run_plan(run, error))
        return false;
    planner_explain(&run->planner);
    if (!run->planner.fits)
        return planner_refuse(&run->planner, error);
    const Plan *plan = &run->planner.chosen;
    run->trainer.engine = engine_new(run->device, plan, error);
    return run->trainer.engine &&
           model_load(engine_parameters(run->trainer.engine), plan, run->source, error);
}

/* ---- The output file ---- */

static bool is_input_file(const Input *input, const char *path) {
    char **files = input->source ? source_files(input->source, &(Error){0}) : NULL;
    bool found = false;
    for (int64_t i = 0; i < arrlen(files); i++)
        found |= path_is_same(files[i], path);
    paths_free(files);
    return found;
}

static bool check_output_file(const Command *command, Error *error) {
    const char *path = command->arguments.output_file;
    struct stat status;
    if (!path || stat(path, &status) != 0)
        return true;
    if (!S_ISREG(status.st_mode))
        return input_error(error, "output_file %s is not a regular file; give another", path);
    /* A folder's other files are a model's, or a run's results. */
    const char *extension = strrchr(path, '.');
    const bool may_be_answers =
        extension && (strcmp(extension, ".csv") == 0 || strcmp(extension, ".tsv") == 0 ||
                      strcmp(extension, ".jsonl") == 0);
    const bool is_of_model =
        !may_be_answers &&
        path_is_within(path_parent(path).text, command->run.config.model_name_or_path);
    return !(is_of_model || is_input_file(&command->input, path)) ||
           input_error(error, "output_file %s would replace %s; give another", path,
                       is_of_model ? "a file in the model's folder" : "the input");
}

/* ---- The command ---- */

static bool report(const Command *command, const Predictor *predictor, Error *error) {
    if (command->arguments.output_file)
        log_note("wrote %s rows to %s", format_count(predictor->rows).text,
                 command->arguments.output_file);
    if (predictor->overflowed)
        return system_error(error,
                            "some of the model's outputs are not finite, so its answers cannot be "
                            "trusted; check its weights%s",
                            command->run.model->type == DTYPE_F16 ? ", or try bf16" : "");
    return predictor->bad_rows == 0 ||
           input_error(
               error,
               "%s of %s rows could not be read, and have an \"error\" in place of an answer",
               format_count(predictor->bad_rows).text, format_count(predictor->rows).text);
}

/* A file is opened before the model is loaded, so that a fault in it is reported at once. A pipe is
 * opened afterwards, so that the model is ready when the first line comes. */
static bool prepare(Command *command, Error *error) {
    const Arguments *arguments = &command->arguments;
    Run *run = &command->run;
    if (!config_load((int)arrlen(arguments->config_words), arguments->config_words, &run->config,
                     error) ||
        !input_locate(&command->input, arguments, error) || !run_open_model(run, error) ||
        !check_output_file(command, error) || !open_task(command, error))
        return false;
    const int flags = run->task->data.table_flags;
    return (command->input.pipe || open_input(command, run->spec.options, flags, error)) &&
           output_open(&command->output, arguments->output_file, run->task->scoring.fields,
                       command->input.is_typed, error) &&
           load_model(run, error) && open_input(command, run->spec.options, flags, error);
}

bool command_predict(int argc, char *const *argv, Error *error) {
    Command command = {.run = run_new(INPUTS_ALL)};
    Predictor predictor = {.run = &command.run, .output = &command.output};
    const bool ok =
        arguments_read(argc, argv, &command.arguments, error) && prepare(&command, error) &&
        rows_predict(&command.input, &command.arguments, &command.trained, &predictor, error) &&
        output_commit(&command.output, error) && report(&command, &predictor, error);
    if (!ok)
        input_rename_in(&command.input, error);
    predictor_free(&predictor);
    output_close(&command.output);
    input_close(&command.input);
    run_close(&command.run);
    task_config_free(&command.trained);
    arguments_free(&command.arguments);
    return ok;
}
