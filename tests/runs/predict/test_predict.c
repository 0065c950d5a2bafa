/* How `predict` takes its rows and gives its lines: flags, files, pipes, terminals and bad input.
 */
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <spawn.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/file.h"
#include "base/folder.h"
#include "tests/support/runs/saved_runs.h"
#include "tests/support/runs/text_models.h"

#define PREDICT "predict out --device cpu --per_device_eval_batch_size 1 "

static void train(const char *model, const char *flags, const char *row) {
    TRAIN_OK("%s %s --device cpu --train_file %s --max_steps 1 --output_dir out", model, flags,
             test_write("rows.jsonl", varied_rows(row)));
}

static void train_classifier(void) {
    train(text_bert(), "--text_column Comment --label_column Verdict",
          "{\"Comment\": \"w1#\", \"Verdict\": \"=c#\"}");
}

/* The line's fields after its id, for a text that is asked about alone. */
static const char *answer_to(const char *text) {
    return strstr(program_ok(PREDICT "--text=%s", text).out, "\"prediction\"");
}

static void check_refused(const char *arguments, const char *message) {
    const Outcome outcome = program(PREDICT "%s", arguments);
    CHECK_HOLDS(outcome.err, message);
    CHECK_INT(outcome.status, EXIT_BAD_INPUT);
    CHECK_TEXT(outcome.out, "");
}

/* ---- Flags and files ---- */

TEST(every_row_gets_one_line_in_order) {
    train_classifier();
    const char *a = answer_to("w11"), *b = answer_to("w12"), *empty = answer_to("");
    CHECK(strcmp(a, b) != 0 && strcmp(a, empty) != 0);
    test_write("a.csv",
               "id,Comment,Verdict\nx,w11,unknown\nx,,\ny,w12,extra,cell\n\"z\"\"\",w12,\n");
    const Outcome table = program(PREDICT "a.csv");
    CHECK_TEXT(table.out, test_format("{\"id\": \"x\", %s{\"id\": \"x\", %s{\"id\": \"2\", "
                                      "\"error\": \"a.csv:4: the row has more "
                                      "cells than the header; put quotes around each cell that "
                                      "holds the separator\"}\n{\"id\": \"z\\\"\", %s",
                                      a, empty, b));
    CHECK_INT(table.status, EXIT_BAD_INPUT);
    CHECK_HOLDS(table.err, "1 of 4 rows could not be read");

    test_write("a.jsonl", "{\"Comment\": \"w11\", \"Verdict\": [1, 2]}\n{\"Comm\n7\n{\"Comment\": "
                          "{}}\n{\"Comment\": \"w12\"}\n");
    const Outcome records = program(PREDICT "a.jsonl");
    const Json *lines = parse_json_lines(records.out);
    CHECK_INT(lines->length, 5);
    for (int i = 1; i <= 3; i++)
        CHECK_HOLDS(json_at(&lines->items[i], "error")->text, test_format("a.jsonl:%d:", i + 1));
    CHECK_HOLDS(records.out, test_format("{\"id\": \"0\", %s", a));
    CHECK_HOLDS(records.out, test_format("{\"id\": \"4\", %s", b));

    test_write("a.txt", test_format("w11\n\nw12%1000s\n",
                                    "w13 w14 w15 w16 w17 w18 w19 w20 w21 w22 w23 w24 w25 w26 w27"));
    const Outcome plain = program_ok(PREDICT "a.txt a.txt --max_predict_samples 4");
    CHECK_HOLDS(plain.out, test_format("{\"id\": \"0\", %s{\"id\": \"1\", %s", a, empty));
    CHECK_INT(parse_json_lines(plain.out)->length, 4);
    CHECK_HOLDS(plain.err, "texts cut to max_seq_length: 1");
}

TEST(a_line_that_looks_like_a_header_is_noted_and_can_be_a_text) {
    train_classifier();
    const Outcome guessed = program_ok(PREDICT "%s", test_write("a.txt", "w5, comment\nw6, w7\n"));
    CHECK_HOLDS(guessed.err,
                "a.txt is read as a table; if each line is a text, add --line_by_line");
    CHECK_HOLDS(program_ok(PREDICT "--line_by_line a.txt").out,
                test_format("{\"id\": \"1\", %s", answer_to("w6,w7")));
}

TEST(a_model_of_the_first_release_is_known_by_its_class) {
    const Outcome outcome =
        program_ok("predict %s %s --device cpu --token_cache_dir ids",
                   test_source_path("tests/fixtures/checkpoint-format-1/adafactor"),
                   test_write("a.jsonl", "{\"input_ids\": [2, 3, 4]}\n"));
    CHECK_HOLDS(outcome.err, "the task is taken to be qa");
    CHECK(number_at(parse_json(outcome.out), "score") > 0);
}

TEST(token_ids_and_token_files_get_the_answers_of_their_texts) {
    train_classifier();
    const char *expected = test_format("{\"id\": \"0\", %s", answer_to("w11"));
    CHECK_TEXT(program_ok(PREDICT "%s --token_cache_dir ids",
                          test_write("a.jsonl", "{\"input_ids\": [2, 11, 3], \"labels\": 9}\n"))
                   .out,
               expected);
    CHECK_TEXT(program_ok(PREDICT "ids/%s", names_in("ids", ".tokens")).out, expected);
    check_refused(
        test_format("%s --token_cache_dir ids", test_write("b.jsonl", "{\"input_ids\": [5000]}\n")),
        "outside the model's range");
}

/* The windows of one question must not be taken for those of the next. */
TEST(answers_are_placed_in_code_points_in_their_own_context) {
    train(text_bert(), "--doc_stride 2",
          "{\"question\": \"w1#\", \"context\": \"w3# w12\", \"answers\": [\"w12\"]}");
    const char *rows = "question,context\n";
    for (int row = 0; row < 20; row++) {
        rows = test_format("%sw9,  ", rows);
        for (int word = 0; word < 30; word++)
            rows = test_format("%sw%d\u2003", rows, 100 + 30 * row + word);
        rows = test_format("%s\n", rows);
    }
    const Json *lines =
        parse_json_lines(program_ok("predict out --device cpu %s", test_write("a.csv", rows)).out);
    double furthest = 0;
    for (int row = 0; row < 20; row++) {
        const Json *line = &lines->items[row];
        const double start = number_at(line, "start");
        const long word = strtol(json_at(line, "prediction")->text + 1, NULL, 10) - 100 - 30L * row;
        CHECK_INT(start, 2 + 5 * word);
        CHECK_INT(number_at(line, "end") - start,
                  (json_at(line, "prediction")->length + 3) / 7 * 5 - 1);
        furthest = start > furthest ? start : furthest;
    }
    CHECK(furthest > 5 * 16); /* beyond the first window */
    CHECK_INT(parse_json_lines(program_ok(PREDICT "--question w9 --question w8 --context w5").out)
                  ->length,
              2);
    check_refused("--text w5", "add --context");
}

TEST(every_mask_is_filled_however_long_the_text) {
    train(text_bert(), "--task mlm", "{\"text\": \"w1# w2# w3#\"}");
    const char *text = "w5\n";
    for (int i = 0; i < 40; i++)
        text = test_format("%s[MASK] w%d ", text, 10 + i);
    const Json *lines =
        parse_json_lines(program_ok(PREDICT "%s --top_k 2", test_write("a.txt", text)).out);
    CHECK_INT(json_at(&lines->items[0], "masks")->length, 0);
    CHECK_INT(json_at(&lines->items[1], "masks")->length, 40);
    CHECK_INT(json_at(&lines->items[1], "masks")->items[39].length, 2);
}

TEST(a_bare_text_goes_into_the_remembered_template) {
    train(text_t5(),
          "--source_template w7_{a} --target_column c --max_new_tokens 4 --test_file rows.jsonl",
          "{\"a\": \"w1# w2#\", \"c\": \"w5#\"}");
    const char *expected = program_ok(PREDICT "%s", test_write("a.csv", "a\nw9 w8\n")).out;
    CHECK_TEXT(program_ok(PREDICT "%s", test_write("a.txt", "w9 w8\n")).out, expected);
    CHECK(unlink("out/task_config.json") == 0);
    CHECK_TEXT(program_ok(PREDICT "%s --max_new_tokens 4", test_write("b.txt", "w7_w9 w8\n")).out,
               expected);
    CHECK(strcmp(program_ok(PREDICT "a.txt --max_new_tokens 4").out, expected) != 0);
    CHECK_HOLDS(program_ok(PREDICT "--question w5 --context w6").err, "taken to be qa");
}

TEST(columns_are_carried_through_to_a_table) {
    train_classifier();
    test_write(
        "a.jsonl",
        "{\"id\": 7, \"Comment\": \"w11, \\\"a\\\"\\nb\", \"prediction\": [1], \"n\": NaN}\n");
    const Outcome outcome =
        program_ok(PREDICT "a.jsonl --keep_columns all --output_file new/a.csv");
    CHECK_HOLDS(outcome.out, "{\"id\": \"7\", \"Comment\": \"w11, \\\"a\\\"\\nb\", "
                             "\"input_prediction\": [1], \"n\": null, \"prediction\": \"=c");
    CHECK_HOLDS(read_text("new/a.csv"),
                "id,Comment,input_prediction,n,prediction,probabilities.=c0,probabilities.=c1,"
                "probabilities.=c2\n7,\"w11, \"\"a\"\"\nb\",[1],,'=c");
    const char *lines = program_ok(PREDICT "a.jsonl --keep_columns n --output_file b.jsonl").out;
    CHECK_TEXT(read_text("b.jsonl"), lines);

    check_refused("a.jsonl --keep_columns m --output_file c.csv", "no such column");
    CHECK_TEXT(names_in(".", "c.csv"), "");
    check_refused("a.jsonl --output_file ./a.jsonl", "would replace the input");
    check_refused("a.jsonl --output_file out/config.json", "in the model's folder");
}

TEST(what_cannot_be_answered_is_refused) {
    train_classifier();
    check_refused("--txt w5", "predict has no flag --txt");
    check_refused("--text w5 w6", "put quotes round");
    check_refused("--text w5 --text_pair w6", "reads one text");
    check_refused("--text w5 --task mlm", "was not trained for this task");
    check_refused(test_write("a.csv", "sentence1,sentence2\nw5,w6\n"),
                  "the model's training file is read from \"Comment\" alone");
    CHECK_HOLDS(program_ok(PREDICT "--text w5 --learning_rate 1").err, "no effect: learning_rate");
    test_write(
        "out/task_config.json",
        "{\"format\": 1, \"task\": \"classification\", \"settings\": {\"cache_dir\": \"x\"}}");
    check_refused("--text w5", "\"cache_dir\" is no setting that a model remembers");
}

TEST(a_folder_of_this_format_always_opens) {
    train_classifier();
    CHECK_OK(file_copy(test_source_path("tests/fixtures/task_config-1.json"),
                       "out/task_config.json", &test_error));
    const char *lines =
        program_ok(PREDICT "%s", test_write("a.csv", "Ticket,text,Body\nt1,w12,w11\n")).out;
    CHECK_TEXT(lines, test_format("{\"id\": \"t1\", %s", answer_to("w11")));
}

/* ---- Pipes and terminals ---- */

typedef struct {
    int process, to, from;
} Session;

static Session start(int input, int to, const char *arguments) {
    int answers[2], count;
    CHECK(pipe2(answers, O_CLOEXEC) == 0);
    posix_spawn_file_actions_t actions;
    CHECK_ERRNO(posix_spawn_file_actions_init(&actions));
    CHECK_ERRNO(posix_spawn_file_actions_adddup2(&actions, input, STDIN_FILENO));
    CHECK_ERRNO(posix_spawn_file_actions_adddup2(&actions, answers[1], STDOUT_FILENO));
    const Path binary =
        path_in(path_parent(path_resolve("/proc/self/exe").text).text, "../../../train");
    Session session = {.to = to, .from = answers[0]};
    CHECK_ERRNO(posix_spawn(&session.process, binary.text, &actions, NULL,
                            split_arguments(test_format("train " PREDICT "%s", arguments), &count),
                            environ));
    CHECK_ERRNO(posix_spawn_file_actions_destroy(&actions));
    CHECK(close(input) == 0 && close(answers[1]) == 0);
    return session;
}

static Session start_on_pipe(const char *arguments) {
    int rows[2];
    CHECK(pipe2(rows, O_CLOEXEC) == 0);
    return start(rows[0], rows[1], arguments);
}

static void say(Session session, const char *text) {
    CHECK_INT(write(session.to, text, strlen(text)), strlen(text));
}

/* Returns the next line, or "" at the end. The time limit only turns a hang into a failure. */
static const char *hear(Session session) {
    char line[1024] = "";
    for (size_t length = 0; length + 1 < sizeof line && !strchr(line, '\n'); length++) {
        CHECK(poll(&(struct pollfd){.fd = session.from, .events = POLLIN}, 1, 100000) == 1);
        if (read(session.from, line + length, 1) != 1)
            break;
    }
    return test_format("%s", line);
}

static void check_end(Session session, const char *last_line, int status) {
    CHECK(close(session.to) == 0);
    CHECK_HOLDS(hear(session), last_line);
    CHECK_TEXT(hear(session), "");
    CHECK_INT(program_wait(session.process), status);
}

TEST(a_slow_pipe_gets_each_answer_before_its_next_line) {
    train_classifier();
    const char *a = answer_to("w11"), *b = answer_to("w12"), *empty = answer_to("");
    const char *const forms[][4] = {{"w11\n", "\n", "w12\r\n", "w11"},
                                    {"{\"Comment\": \"w11\"}\n\n", "{\"Comment\": null}\n",
                                     "{\"Comment\": \"w12\"}\n", "{\"Comment\": \"w11\"}"},
                                    {"n,Comment\n1,w11\n", "2,\n", "3,\"\nw12\"\n", "4,w11"}};
    for (int i = 0; i < COUNT_OF(forms); i++) {
        const Session session = start_on_pipe("--per_device_eval_batch_size 8");
        const char *const answers[] = {a, empty, b};
        for (int row = 0; row < COUNT_OF(answers); row++) {
            say(session, forms[i][row]);
            CHECK_TEXT(hear(session), test_format("{\"id\": \"%d\", %s", row, answers[row]));
        }
        say(session, forms[i][3]);
        check_end(session, a, EXIT_DONE);
    }
}

TEST(a_terminal_gets_each_answer_and_has_no_header) {
    train_classifier();
    const char *a = answer_to("text");
    const int keyboard = posix_openpt(O_RDWR | O_NOCTTY | O_CLOEXEC);
    char name[64];
    if (keyboard < 0 || grantpt(keyboard) != 0 || unlockpt(keyboard) != 0 ||
        ptsname_r(keyboard, name, sizeof name) != 0)
        test_skip("there are no pseudo-terminals");
    const Session session = start(open(name, O_RDWR | O_NOCTTY | O_CLOEXEC), keyboard, "");
    say(session, "text\n");
    CHECK_HOLDS(hear(session), a);
    say(session, "\x04");
    CHECK_TEXT(hear(session), "");
    CHECK_INT(program_wait(session.process), EXIT_DONE);
}

TEST(a_pipe_survives_a_bad_row_and_takes_whole_documents) {
    train_classifier();
    const char *a = answer_to("w11");
    Session session = start_on_pipe("-");
    say(session, "{\"Comment\": \"w11\"}\n");
    CHECK_HOLDS(hear(session), a);
    say(session, "{oops\n");
    CHECK_HOLDS(hear(session), "{\"id\": \"1\", \"error\": \"standard input:2:");
    say(session, "{\"Comment\": \"w11\"}\n");
    check_end(session, a, EXIT_BAD_INPUT);

    session = start_on_pipe("");
    say(session, "[\n{\"Comment\": \"w11\"}\n]\n");
    CHECK_HOLDS(hear(session), a);
    say(session, "[{\"Comment\": \"w11\"}]\n");
    check_end(session, "", EXIT_BAD_INPUT);
    CHECK_HOLDS(test_stderr(), "more text after the JSON document");

    check_end(start_on_pipe(""), "", EXIT_DONE);
}

TEST(a_closed_output_ends_the_command_unless_a_file_is_wanted) {
    train_classifier();
    CHECK(signal(SIGPIPE, SIG_DFL) != SIG_ERR); /* Training has ignored it in this process. */
    Session session = start_on_pipe("");
    CHECK(close(session.from) == 0);
    say(session, "w11\n");
    CHECK_INT(program_wait(session.process), 128 + SIGPIPE);

    session = start_on_pipe("--output_file a.jsonl");
    CHECK(close(session.from) == 0);
    say(session, "w11\nw12\n");
    CHECK(close(session.to) == 0);
    CHECK_INT(program_wait(session.process), EXIT_DONE);
    CHECK_INT(parse_json_lines(read_text("a.jsonl"))->length, 2);
}
