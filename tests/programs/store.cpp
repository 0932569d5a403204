#include <vector>

namespace store {
struct Table {
    long fill(long count);
};

__attribute__((noinline)) long Table::fill(long count) {
    std::vector<long> numbers;
    for (long number = 0; number < count; number++) {
        numbers.push_back(number);
    }
    return numbers.size();
}
}

extern "C" void NAME(void (*callback)(void)) {
    store::Table().fill(1000);
    callback();
}
