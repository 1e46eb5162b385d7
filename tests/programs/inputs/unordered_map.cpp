// libstdc++'s nodes take 16 bytes here, which exactly fill a size class.

#include <cstdio>
#include <unordered_map>

int main() {
    std::unordered_map<int, int> map;
    for (int key = 0; key < 1000000; key++) map[key] = key;
    std::printf("%zu\n", map.size());
}
