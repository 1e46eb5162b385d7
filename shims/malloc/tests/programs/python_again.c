/* An embedder that starts CPython three times. Each interpreter must be held to the limit. */

#include "check.h"

void Py_Initialize(void);
int Py_FinalizeEx(void), PyRun_SimpleString(const char *);

static const char script[] = "chain = None\n"
                             "try:\n"
                             "    for n in range(3_000_000): chain = (chain, n)\n"
                             "except MemoryError:\n"
                             "    while chain: chain = chain[0]\n"
                             "assert chain is None\n";

int main(void) {
    for (int round = 0; round < 3; round++) {
        Py_Initialize();
        CHECK(PyRun_SimpleString(script) == 0 && Py_FinalizeEx() == 0);
    }
}
