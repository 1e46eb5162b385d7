/* The worst case: nothing but malloc and free, of small blocks. */

#include <stdlib.h>

int main(void) {
    static void *blocks[256];
    for (unsigned count = 0; count < 20000000; count++) {
        free(blocks[count % 256]);
        blocks[count % 256] = malloc(8 + count % 251);
    }
}
