// A program may replace only new[], which the form that gives null must then call.

#include <new>

#include "check.h"

alignas(16) static char block[64];
static volatile int news;

void *operator new[](size_t) { return news = news + 1, block; }
void operator delete[](void *) noexcept {}

int main() { CHECK(operator new[](8, std::nothrow) && news == 1); }
