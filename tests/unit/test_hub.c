#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/file.h"
#include "base/folder.h"
#include "hub/digest.h"
#include "hub/environment.h"
#include "hub/hub.h"
#include "hub/repository.h"
#include "tests/support/runs/runs.h"
#include "tests/support/server.h"

#define SERVED "hub/me/tiny/resolve/main/"
#define CACHED "cache/models--me--tiny/"
#define SNAPSHOT CACHED "snapshots/" SERVED_COMMIT

/* Of "abc", by sha256sum and by git hash-object. */
#define SHA256 "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad"
#define GIT_SHA1 "f2ba8f84ab5c1bce84a7b441cb1959cfc7093b7f"

enum { EVERYTHING = HUB_CONFIG | HUB_TOKENIZER | HUB_WEIGHTS };

static const char *fetch_with(HubOptions options, int parts) {
    char *folder = hub_fetch_model("me/tiny", options, parts, &test_error);
    const char *kept = folder ? test_format("%s", folder) : NULL;
    free(folder);
    return kept;
}

static const char *fetch(int parts) {
    return fetch_with((HubOptions){.cache_dir = "cache"}, parts);
}

static void set(const char *name, const char *value) {
    CHECK(setenv(name, value, 1) == 0);
}

static void describe(const char *file, const char *commit, const char *tag) {
    test_write(test_format(SERVED "%s.head", file),
               test_format("200 OK\r\nx-repo-commit: %s\r\netag: W/\"%s\"\r\n", commit, tag));
}

static void serve_tiny(void) {
    hub_start();
    hub_model("me/tiny");
    test_write(SERVED "config.json", "{}");
    test_write(SERVED "vocab.txt", "[UNK]");
    test_write(SERVED "model.safetensors", "abc");
    describe("model.safetensors", SERVED_COMMIT, SHA256);
}

static void need_hashes(void) {
    if (digest_check((Mapping){(const unsigned char *)"abc", 3}, SHA256) == DIGEST_UNKNOWN)
        test_skip("there is no libcrypto");
}

TEST(a_test_starts_offline_and_has_no_address) {
    CHECK_REJECTS(fetch(HUB_CONFIG), "lacks config.json; unset HF_HUB_OFFLINE");
    CHECK_REJECTS(hub_fetch_squad("dev-v1.1.json", (HubOptions){0}, &test_error), "OFFLINE");
    CHECK(unsetenv("HF_HUB_OFFLINE") == 0 && !fetch(HUB_CONFIG));
    CHECK_HOLDS(test_error.message, "neither https:// nor http://");
}

TEST(what_looks_like_a_path_is_no_name) {
    static const char *const PATHS[] = {
        "here",        "here/bert", "./bert", "../bert", "/bert", "~/bert", "a/b/c",
        "models/bert", "bert.json", "a/..",   "a b",     "bert/", ""};
    test_write("here/file", "");
    for (int i = 0; i < COUNT_OF(PATHS); i++)
        if (hub_is_name(PATHS[i]))
            FAIL("%s is taken for a name", PATHS[i]);
    CHECK(hub_is_name("t5-small") && hub_is_name("google/t5-v1_1-base"));
}

TEST(a_model_is_downloaded_once_in_the_shared_layout) {
    char target[200] = "";
    serve_tiny();
    CHECK_TEXT(fetch(EVERYTHING), SNAPSHOT);
    CHECK_TEXT(read_text(CACHED "refs/main"), SERVED_COMMIT);
    CHECK_TEXT(read_text(SNAPSHOT "/vocab.txt"), "[UNK]");
    CHECK(readlink(SNAPSHOT "/model.safetensors", target, sizeof target - 1) > 0);
    CHECK_TEXT(target, "../../blobs/" SHA256);
    CHECK(file_exists(CACHED ".no_exist/" SERVED_COMMIT "/tokenizer.json"));

    const int requests = server_count("hub", "HTTP/1.1");
    CHECK_TEXT(fetch(EVERYTHING), SNAPSHOT);
    CHECK_INT(server_count("hub", "HTTP/1.1"), requests);
}

TEST(the_environment_places_the_cache) {
    serve_tiny();
    set("HF_HOME", "home");
    CHECK_HOLDS(fetch_with((HubOptions){0}, HUB_CONFIG), "home/hub/models--me--tiny/");
    set("HF_HUB_CACHE", "other");
    CHECK_HOLDS(fetch_with((HubOptions){0}, HUB_CONFIG), "other/models--me--tiny/");
    CHECK_TEXT(fetch(HUB_CONFIG), SNAPSHOT);
}

TEST(a_revision_is_a_branch_or_a_commit) {
    serve_tiny();
    test_write("hub/me/tiny/resolve/refs%2Fpr%2F1/config.json", "{}");
    CHECK_OK(fetch_with((HubOptions){"cache", "refs/pr/1"}, HUB_CONFIG));
    CHECK_TEXT(read_text(CACHED "refs/refs/pr/1"), SERVED_COMMIT);
    CHECK_REJECTS(fetch_with((HubOptions){"cache", "v2"}, HUB_CONFIG), "at revision v2");
    CHECK_REJECTS(fetch_with((HubOptions){"cache", "v2"}, HUB_TOKENIZER), "at revision v2");
    CHECK_REJECTS(fetch_with((HubOptions){"cache", "../x"}, HUB_CONFIG), "model_revision cannot");
    set("HF_HUB_OFFLINE", "yes");
    CHECK_TEXT(fetch_with((HubOptions){"cache", SERVED_COMMIT}, HUB_CONFIG), SNAPSHOT);
}

TEST(a_cache_without_marks_serves_when_the_hub_is_down) {
    serve_tiny();
    test_write(CACHED "refs/main", SERVED_COMMIT "\n");
    test_write(SNAPSHOT "/config.json", "{}");
    test_write(SNAPSHOT "/pytorch_model.bin", "");
    test_write(SERVED "tokenizer_config.json.head", "503 Unavailable\r\nRetry-After: 0\r\n");
    CHECK(!fetch(EVERYTHING));
    CHECK_INT(server_count("hub", "tokenizer_config.json"), 6);
    CHECK_HOLDS(test_error.message, "the server answered 503");
    test_write(SNAPSHOT "/vocab.txt", "");
    CHECK_TEXT(fetch(EVERYTHING), SNAPSHOT);
    CHECK_INT(server_count("hub", "tokenizer_config.json"), 7); /* nothing was retried */
    CHECK_INT(server_count("hub", "GET"), 0);
}

TEST(the_modules_of_sentence_transformers_come_too) {
    serve_tiny();
    test_write(SERVED "modules.json", "[{\"path\": \"\", \"type\": \"a.Transformer\"}, "
                                      "{\"path\": \"2_Dense\", \"type\": \"a.Dense\"}, "
                                      "{\"path\": \"../up\", \"type\": \"a.Dense\"}]");
    test_write(SERVED "2_Dense/config.json", "{}");
    test_write(SERVED "2_Dense/pytorch_model.bin", "abc");
    CHECK_OK(fetch(HUB_CONFIG));
    CHECK(file_exists(SNAPSHOT "/2_Dense/config.json"));
    CHECK_INT(server_count("hub", "pytorch_model.bin"), 0);
    CHECK_OK(fetch(EVERYTHING));
    CHECK(file_exists(SNAPSHOT "/2_Dense/pytorch_model.bin"));
    CHECK_INT(server_count("hub", "/up/"), 0);
}

TEST(a_busy_hub_is_asked_again) {
    static const int STATUSES[] = {408, 429, 500, 502, 503, 504};
    serve_tiny();
    for (int i = 0; i < COUNT_OF(STATUSES); i++) {
        const char *busy = test_format("%d Busy\r\nRetry-After: 0\r\n", STATUSES[i]);
        test_write(SERVED "config.json.HEAD-once", busy);
        test_write(SERVED "config.json.GET-once", busy);
        CHECK_OK(fetch_with((HubOptions){.cache_dir = test_format("cache%d", i)}, HUB_CONFIG));
    }
    /* Two tries of two requests for config.json, and one question about modules.json. */
    CHECK_INT(server_count("hub", "HTTP/1.1"), 5 * COUNT_OF(STATUSES));
    test_write(SERVED "config.json.GET-once", "403 Forbidden\r\n");
    CHECK(!fetch(HUB_CONFIG));
    CHECK_HOLDS(test_error.message, "the server answered 403");

    set("BALLAST_SQUAD_URL", server_start("squad"));
    test_write("squad/dev.json", "{}");
    test_write("squad/dev.json.HEAD-once", "503 Busy\r\nRetry-After: 0\r\n");
    char *path = hub_fetch_squad("dev.json", (HubOptions){.cache_dir = "cache"}, &test_error);
    CHECK_OK(path);
    free(path);
}

TEST(a_rate_limit_is_waited_out_unless_it_is_far_off) {
    serve_tiny();
    test_write(SERVED "config.json.HEAD-once",
               "429 Slow\r\nRateLimit: \"resolvers\";r=0;t=86400\r\n");
    CHECK(!fetch(HUB_CONFIG));
    CHECK_HOLDS(test_error.message, "too many requests");
    test_write(SERVED "config.json.HEAD-once",
               "429 Slow\r\nRetry-After: 7\r\nRateLimit: \"resolvers\";r=0;t=0\r\n");
    CHECK_OK(fetch(HUB_CONFIG));
    CHECK_HOLDS(test_stderr(), "trying again in 1 s (1 of 5)");
}

#define MARKS CACHED ".no_exist/" SERVED_COMMIT

TEST(only_the_hubs_own_word_marks_a_file_as_absent) {
    static const char *const REPLIES[][2] = {
        {"", "the hub has no model.safetensors"},
        {"X-Error-Code: EntryNotFound\r\n", "the hub has no model.safetensors"},
        {"X-Error-Code: RepoNotFound\r\n", "set HF_TOKEN"},
        {"X-Error-Code: GatedRepo\r\n", "accept its terms"},
        {"X-Error-Code: RevisionNotFound\r\n", "check model_revision"}};
    serve_tiny();
    CHECK_OK(fetch(HUB_CONFIG));
    for (int i = 0; i < COUNT_OF(REPLIES); i++) {
        test_write(SERVED "model.safetensors.HEAD-once",
                   test_format("404 No\r\n%s", REPLIES[i][0]));
        CHECK_REJECTS(fetch(HUB_WEIGHTS), REPLIES[i][1]);
        CHECK(!file_exists(MARKS "/model.safetensors"));
    }
    CHECK_OK(fetch(HUB_WEIGHTS));
}

TEST(wrong_marks_are_corrected) {
    static const char *const FILES[] = {"model.safetensors", "generation_config.json",
                                        "task_config.json", "vocab.txt", "tokenizer_config.json"};
    serve_tiny();
    CHECK_OK(fetch(HUB_CONFIG));
    test_write(SERVED "generation_config.json", "{}");
    test_write(SERVED "task_config.json", "{}");
    test_write(SERVED "tokenizer_config.json", "{}");
    for (int i = 0; i < COUNT_OF(FILES); i++)
        test_write(test_format(MARKS "/%s", FILES[i]), "");
    CHECK_OK(fetch(EVERYTHING));
    for (int i = 0; i < COUNT_OF(FILES); i++)
        CHECK(file_exists(test_format(SNAPSHOT "/%s", FILES[i])) &&
              !file_exists(test_format(MARKS "/%s", FILES[i])));
}

TEST(a_file_in_a_subfolder_is_linked_from_there) {
    serve_tiny();
    test_write(SERVED "1_Pooling/config.json", "pooling");
    Repository repository = repository_open("me/tiny", "main", "cache");
    CHECK_INT(repository_fetch(&repository, "1_Pooling/config.json", &test_error), FILE_PRESENT);
    repository_close(&repository);
    CHECK_TEXT(read_text(SNAPSHOT "/1_Pooling/config.json"), "pooling");
}

TEST(the_environment_is_read_as_huggingface_hub_reads_it) {
    serve_tiny();
    set("SCRATCH", "fast");
    set("HF_HOME", "$SCRATCH/${SCRATCH}er/$NOT_SET/${SCRATCH");
    set("HF_TOKEN", "hf_secret");
    set("HF_HUB_DISABLE_IMPLICIT_TOKEN", "True");
    set("HF_HUB_DISABLE_SYMLINKS", "1");
    set("TRANSFORMERS_OFFLINE", "1");
    CHECK(hub_is_offline());
    set("HF_HUB_OFFLINE", "0");
    const char *folder = fetch_with((HubOptions){0}, HUB_CONFIG);
    CHECK_HOLDS(folder, "fast/faster/$NOT_SET/${SCRATCH/hub/models--me--tiny/");
    CHECK(file_exists("fast/faster/$NOT_SET/${SCRATCH/hub/CACHEDIR.TAG"));
    CHECK_TEXT(read_text(test_format("%s/config.json", folder)), "{}");
    CHECK(readlink(test_format("%s/config.json", folder), (char[8]){0}, 8) < 0);
    CHECK_INT(server_count("hub", "hf_secret"), 0);
    set("HF_HUB_ETAG_TIMEOUT", "3");
    set("HF_HUB_DOWNLOAD_TIMEOUT", "99999999999");
    CHECK_INT(hub_metadata_timeout(), 3);
    CHECK_OK(fetch(HUB_WEIGHTS));
}

TEST(a_download_resumes_for_as_long_as_it_gets_further) {
    serve_tiny();
    test_write(SERVED "config.json", "0123456789");
    test_write(SERVED "config.json.cut", ".");
    CHECK_OK(fetch(HUB_CONFIG));
    CHECK_TEXT(read_text(SNAPSHOT "/config.json"), "0123456789");
    CHECK_INT(server_count("hub", "GET"), 10);
    CHECK_INT(server_count("hub", "Range: bytes=8-"), 1);
}

TEST(a_failed_download_leaves_no_draft) {
    serve_tiny();
    test_write(SERVED "config.json.cut", ".");
    test_write(SERVED "config.json.whole", "yes");
    CHECK(!fetch(HUB_CONFIG) && !file_exists(SNAPSHOT "/config.json"));
    CHECK_INT(test_error.status, EXIT_FAILED);
    CHECK(folder_is_empty(CACHED "blobs"));
}

TEST(a_signal_leaves_no_draft) {
    serve_tiny();
    test_write(SERVED "config.json.GET-once", "503 Busy\r\nRetry-After: 600\r\n");
    const int child = fork();
    if (child == 0)
        _exit(fetch(HUB_CONFIG) ? EXIT_DONE : EXIT_FAILED);
    while (!strstr(test_stderr(), "trying again"))
        (void)usleep(10000);
    CHECK(!folder_is_empty(CACHED "blobs") && kill(child, SIGTERM) == 0);
    CHECK(waitpid(child, NULL, 0) == child && folder_is_empty(CACHED "blobs"));
}

TEST(what_a_killed_run_left_is_resumed) {
    serve_tiny();
    test_write(CACHED "blobs/" SHA256 ".incomplete", "ab");
    CHECK_OK(fetch(HUB_WEIGHTS));
    CHECK_TEXT(read_text(SNAPSHOT "/model.safetensors"), "abc");
    CHECK_INT(server_count("hub", "Range: bytes=2-"), 1);
}

TEST(a_server_may_ignore_the_range) {
    serve_tiny();
    test_write(CACHED "blobs/" SHA256 ".incomplete", "ab");
    test_write(SERVED "model.safetensors.whole", "yes");
    CHECK_OK(fetch(HUB_WEIGHTS));
    CHECK_TEXT(read_text(SNAPSHOT "/model.safetensors"), "abc");
    CHECK_INT(server_count("hub", "GET"), 1);
}

TEST(a_damaged_start_is_fetched_afresh) {
    need_hashes();
    serve_tiny();
    test_write(CACHED "blobs/" SHA256 ".incomplete", "x");
    CHECK_OK(fetch(HUB_WEIGHTS));
    CHECK_TEXT(read_text(SNAPSHOT "/model.safetensors"), "abc");
}

TEST(wrong_bytes_never_enter_the_cache) {
    static const char *const HASHES[] = {SHA256, GIT_SHA1};
    need_hashes();
    serve_tiny();
    for (int i = 0; i < COUNT_OF(HASHES); i++) {
        describe("model.safetensors", SERVED_COMMIT, HASHES[i]);
        test_write(SERVED "model.safetensors", "abd");
        CHECK(!fetch(HUB_WEIGHTS) && !file_exists(test_format(CACHED "blobs/%s", HASHES[i])));
        CHECK_HOLDS(test_error.message, "do not have the hub's hash");
        test_write(SERVED "model.safetensors", "abc");
        CHECK_OK(fetch(HUB_WEIGHTS));
        CHECK(unlink(SNAPSHOT "/model.safetensors") == 0);
    }
}

static void redirect_weights(const char *to, long size) {
    test_write(SERVED "model.safetensors.head",
               test_format("302 Found\r\nLocation: %s\r\nX-Repo-Commit: " SERVED_COMMIT
                           "\r\nX-Linked-ETag: \"" SHA256 "\"\r\nX-Linked-Size: %ld\r\n",
                           to, size));
}

TEST(a_file_of_another_size_is_refused) {
    serve_tiny();
    test_write("hub/large", "abc");
    redirect_weights("/large", 2);
    CHECK(!fetch(HUB_WEIGHTS));
    CHECK_HOLDS(test_error.message, "too many bytes");
    redirect_weights("/large", 4);
    test_write("hub/large.whole", "yes");
    CHECK(!fetch(HUB_WEIGHTS));
    CHECK_HOLDS(test_error.message, "too few bytes");
    redirect_weights("/large", INT64_MAX);
    CHECK(!fetch(HUB_WEIGHTS));
    CHECK_HOLDS(test_error.message, "give a cache_dir on another disk");
}

TEST(the_token_reaches_the_hub_and_nothing_else) {
    serve_tiny();
    test_write("store/large", "abc");
    redirect_weights(test_format("%s/large", server_start("store")), 3);
    test_write(SERVED "config.json.head",
               "307 Moved\r\nLocation: /small\r\nX-Repo-Commit: " SERVED_COMMIT "\r\n");
    test_write("hub/small", "{}");
    test_write(test_format("%s/token", getenv("HF_HOME")), "hf_secret\nX-More: 1\n");
    CHECK_OK(fetch(HUB_CONFIG | HUB_WEIGHTS));
    CHECK_INT(server_count("hub", "Bearer hf_secret\r\n"), server_count("hub", "HTTP/1.1"));
    CHECK_INT(server_count("store", "GET"), 1);
    CHECK_INT(server_count("store", "Authorization") + server_count("hub", "X-More"), 0);

    set("HF_TOKEN", "hf_secret_too");
    test_write(SERVED "tokenizer_config.json.head", "401 Unauthorized\r\n");
    CHECK_REJECTS(fetch(HUB_TOKENIZER), "set HF_TOKEN");
    CHECK_INT(server_count("hub", "Bearer hf_secret_too"), 1);
    CHECK(!strstr(test_error.message, "hf_secret") && !strstr(test_stderr(), "hf_secret"));
}

TEST(redirections_end_and_stay_on_the_web) {
    serve_tiny();
    test_write(SERVED "config.json.head", "302 Found\r\nLocation: config.json\r\n");
    CHECK(!fetch(HUB_CONFIG));
    CHECK_HOLDS(test_error.message, "redirects more than");
    test_write(SERVED "config.json.head", "302 Found\r\nLocation: file:///proc/self/cwd/hub\r\n");
    CHECK(!fetch(HUB_CONFIG));
    CHECK_HOLDS(test_error.message, "neither https:// nor http://");
}

TEST(names_from_the_server_stay_in_the_cache) {
    serve_tiny();
    describe("config.json", "../../../escaped", "tag");
    CHECK(!fetch(HUB_CONFIG));
    CHECK_HOLDS(test_error.message, "no valid commit");
    describe("config.json", SERVED_COMMIT, "../../../escaped");
    CHECK(!fetch(HUB_CONFIG));
    CHECK_HOLDS(test_error.message, "no valid ETag");
    CHECK(unlink(SERVED "model.safetensors") == 0 && unlink(SERVED "model.safetensors.head") == 0);
    test_write(SERVED "model.safetensors.index.json",
               "{\"weight_map\": {\"a\": \"../../../../escaped\"}}");
    CHECK_REJECTS(fetch(HUB_WEIGHTS), "must be a plain file name");
    CHECK(access("escaped", F_OK) != 0);
}

TEST(shards_and_merges_come_too) {
    hub_start();
    hub_model("me/tiny");
    test_write(SERVED "pytorch_model.bin.index.json",
               "{\"weight_map\": {\"a\": \"1.bin\", \"b\": \"2.bin\", \"c\": \"1.bin\"}}");
    test_write(SERVED "1.bin", "one");
    test_write(SERVED "vocab.json", "{}");
    test_write(SERVED "merges.txt", "a b");
    CHECK_REJECTS(fetch(HUB_WEIGHTS), "the hub has no 2.bin");
    test_write(SERVED "2.bin", "two");
    CHECK_OK(fetch(HUB_TOKENIZER | HUB_WEIGHTS));
    CHECK_TEXT(read_text(SNAPSHOT "/2.bin"), "two");
    CHECK_TEXT(read_text(SNAPSHOT "/merges.txt"), "a b");
}

static void fetch_in_several_processes(void) {
    enum { PROCESSES = 4 };
    int children[PROCESSES];
    serve_tiny();
    for (int i = 0; i < PROCESSES; i++) {
        children[i] = fork();
        if (children[i] == 0) {
            CHECK_OK(fetch(EVERYTHING));
            CHECK_TEXT(read_text(SNAPSHOT "/model.safetensors"), "abc");
            _exit(EXIT_DONE);
        }
    }
    for (int i = 0; i < PROCESSES; i++)
        CHECK_INT(program_wait(children[i]), EXIT_DONE);
}

TEST(processes_that_fetch_at_once_download_each_file_once) {
    fetch_in_several_processes();
    CHECK_INT(server_count("hub", "GET"), 3);
}

static bool lacks_locks;

/* Replaces the C library's function, to stand in for a file system without locks. */
int flock(int fd, int operation) {
    errno = ENOLCK;
    return lacks_locks ? -1 : (int)syscall(SYS_flock, fd, operation);
}

TEST(without_locks_each_process_has_a_draft_of_its_own) {
    Names blobs;
    lacks_locks = true;
    test_write(CACHED "blobs/" SHA256 ".incomplete", "x");
    fetch_in_several_processes();
    CHECK_TEXT(read_text(CACHED "blobs/" SHA256 ".incomplete"), "x");
    CHECK_OK(folder_list(CACHED "blobs", &blobs, &test_error));
    CHECK_INT(blobs.count, 4);
    names_free(&blobs);
}

TEST(the_script_fetches_a_sharded_pytorch_model) {
    hub_start();
    hub_model("me/tiny");
    test_write(SERVED "config.json", "{}");
    test_write(SERVED "pytorch_model.bin.index.json", "{\"weight_map\": {\"a\": \"1.bin\"}}");
    test_write(SERVED "1.bin", "one");
    const int child = fork();
    if (child == 0) {
        CHECK(dup2(STDERR_FILENO, STDOUT_FILENO) >= 0);
        execl(test_source_path("scripts/fetch.sh"), "fetch.sh", "me/tiny", (char *)NULL);
        FAIL("cannot run scripts/fetch.sh");
    }
    const int status = program_wait(child);
    if (strstr(test_stderr(), "curl is needed"))
        test_skip("there is no curl");
    CHECK_INT(status, EXIT_DONE);
    CHECK_TEXT(read_text("models/tiny/1.bin"), "one");
}
