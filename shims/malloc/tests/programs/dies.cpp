// dies HOW: a program that dies of an uncaught std::bad_alloc, by growing or by one huge request.

#include <map>
#include <string>
#include <vector>

std::map<int, std::string> documents;
std::vector<char> matrix;

__attribute__((noinline)) void index_documents() {
    for (int id = 0; id < 1000000; id++) documents[id].assign(1000, 'x');
}

__attribute__((noinline)) void size_matrix() {
    matrix.resize(1 << 30);
}

int main(int count, char **arguments) {
    if (count == 2 && arguments[1] == std::string("huge")) size_matrix();
    else index_documents();
}
