#include "formats/impostor.h"

#include "base/numbers.h"

#include <strings.h>

static bool starts_with(const char *text, const char *prefix) {
    return strncasecmp(text, prefix, strlen(prefix)) == 0;
}

const char *ww_impostor_identify(const ww_input *input) {
    char head[128] = {0};
    size_t size = ww_min(input->size, sizeof head - 1);
    if (size == 0) {
        return "is empty; is the download complete?";
    }
    if (input->read(input->source, head, size, 0) != WW_OK) {
        return NULL;
    }
    if (memcmp(head, &(char[sizeof head]){0}, sizeof head) == 0) {
        return "starts with nothing but zeros; is the download complete?";
    }
    /* A header's length may begin like any of the signatures below, but it ends in four zeros. */
    if (size >= 9 && memcmp(head + 4, "\0\0\0\0", 4) == 0 && head[8] &&
        strchr("{ \t\r\n", head[8])) {
        return NULL;
    }
    const char *text = head + (starts_with(head, "\xEF\xBB\xBF") ? 3 : 0);
    text += strspn(text, " \t\r\n");
    if (starts_with(text, "version https://git-lfs")) {
        return "is a Git LFS pointer, not the file itself; run `git lfs pull`";
    }
    if (*text == '<' && strlen(head) == size) {
        return "is an HTML or XML page, probably a server's error; download the file again";
    }
    if (starts_with(head, "PK\x03\x04")) {
        return "is a zip archive, probably a pickle from torch.save; convert it to safetensors";
    }
    if (head[0] == '\x80' && head[1] >= 2 && head[1] <= 5) {
        return "is a Python pickle; convert it to safetensors";
    }
    if (memcmp(head, "GGUF", 4) == 0) {
        return "is a GGUF file; give it a name that does not end in .json";
    }
    /* "ggml", "ggmf" and "ggjt", written as little-endian numbers. */
    if (starts_with(head, "lmgg") || starts_with(head, "fmgg") || starts_with(head, "tjgg")) {
        return "is in one of ggml's formats from before GGUF; convert it to GGUF";
    }
    if (starts_with(head, "\xFF\xFE{") || memcmp(head, "\xFE\xFF\0{", 4) == 0) {
        return "is JSON in UTF-16; save it as UTF-8";
    }
    return NULL;
}
