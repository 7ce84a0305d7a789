// CANN's two-stage operators. The first stage makes an executor, and the second logs the launch.
#include <array>
#include <cstring>
#include <functional>
#include <unordered_map>
#include <utility>
#include <vector>

#include "computer.h"
#include "describe.h"

namespace {

using Text = std::string;
using Numbers = std::vector<int64_t>;

struct Tensor {
  char* data;
};
using Tensors = std::vector<Tensor*>;

// A first stage's integer and pointer arguments. Only the computer knows how many there are.
using Words = std::array<uint64_t, 20>;
// The bits of its float and double arguments, which come in registers of their own.
using Reals = std::array<uint64_t, 4>;
struct Executor {
  Text name;
  Words words;
  Reals reals;
  int count;
};

const Computer computer;
std::mutex handles_lock;
// Each operand that was made for the computer, and its JSON. None is freed.
std::unordered_map<uint64_t, std::function<Text()>> handles;
// The operands made on this thread since the last first stage.
thread_local Text operands;

template <class T> T* noted(T* operand, const Text& text, std::function<Text()> json) {
  operands += text;
  const std::lock_guard<std::mutex> lock(handles_lock);
  if (computer) handles[reinterpret_cast<uint64_t>(operand)] = std::move(json);
  return operand;
}

Text json_of(const uint64_t* words, size_t count) {
  Text text = "[";
  for (size_t i = 0; i < count; ++i) {
    std::unique_lock<std::mutex> lock(handles_lock);
    const auto found = handles.find(words[i]);
    const auto json = found == handles.end() ? nullptr : found->second;
    lock.unlock();
    text += (i ? "," : "") + (json ? json() : std::to_string(words[i]));
  }
  return text + "]";
}

// Answers with the number of the call's integer and pointer arguments.
int ask(const char* stage, const Executor& call) {
  return computer.ask("[\"" + Text(stage) + "\",\"" + call.name + "\"," +
                      json_of(call.words.data(), call.count) + "," +
                      json_of(call.reals.data(), call.reals.size()) + "]");
}

// A line that starts with "?" is a first stage, which a graph also calls while it compiles.
int prepare(const Text& name, const Words& words, std::array<double, 4> reals) {
  log_launch("?" + name + std::exchange(operands, ""));
  if (!computer) return 0;
  auto* call = new Executor{name, words, {}, 0};
  std::memcpy(call->reals.data(), reals.data(), sizeof reals);
  call->count = ask("count", *call);
  if (call->count < 0) return call->count;
  *reinterpret_cast<uint64_t*>(words[call->count]) = 0;  // the workspace's size
  *reinterpret_cast<Executor**>(words[call->count + 1]) = call;
  return 0;
}

int launch(const Text& name, const Executor* call) {
  return computer && ask("run", *call) < 0 ? -1 : log_launch(name);
}

}  // namespace

#define FIVE(kind, x) kind x##0, kind x##1, kind x##2, kind x##3, kind x##4
#define OPERATOR(name)                                                                    \
  int name##GetWorkspaceSize(FIVE(uint64_t, a), FIVE(uint64_t, b), FIVE(uint64_t, c),     \
                             FIVE(uint64_t, d), double w, double x, double y, double z) { \
    return prepare(#name, {FIVE(, a), FIVE(, b), FIVE(, c), FIVE(, d)}, {w, x, y, z});    \
  }                                                                                       \
  int name(void*, uint64_t, Executor* executor) { return launch(#name, executor); }
#define HANDLE(name) \
  void* name() { return std::malloc(8); }
#define QUIET(name) \
  int name() { return 0; }

extern "C" {
#include "names.h"

Tensor* aclCreateTensor(const int64_t* shape, uint64_t rank, int dtype, const int64_t* strides,
                        int64_t offset, int, const int64_t*, uint64_t, char* data) {
  auto* tensor = new Tensor{data};
  const Text layout = "{\"dtype\":\"" + dtype_text(dtype) +
                      "\",\"shape\":" + list_text(shape, rank) +
                      ",\"strides\":" + list_text(strides, strides ? rank : 0) +
                      ",\"offset\":" + std::to_string(offset) + ",\"address\":";
  return noted(tensor, " " + dtype_text(dtype) + list_text(shape, rank),
               [=] { return layout + std::to_string(tensor->data - device_memory()) + "}"; });
}
Tensors* aclCreateTensorList(Tensor** tensors, uint64_t count) {
  auto* list = new Tensors(tensors, tensors + count);
  return noted(list, "", [=] { return json_of(reinterpret_cast<uint64_t*>(list->data()), count); });
}
// A graph may make its executor before its tensors have memory.
int aclSetTensorAddr(Executor*, size_t, Tensor* tensor, char* data) {
  if (tensor) tensor->data = data;
  return 0;
}
int aclSetDynamicTensorAddr(Executor*, size_t, size_t position, Tensors* list, char* data) {
  return (*list)[position]->data = data, 0;
}
void* aclCreateScalar(const void* value, int dtype) {
  const Text name = dtype_text(dtype);
  const size_t digits = name.find_first_of("123456789");
  uint64_t word = 0;
  std::memcpy(&word, value, digits == Text::npos ? 1 : std::min(64, std::atoi(&name[digits])) / 8);
  const Text json = "{\"dtype\":\"" + name + "\",\"bits\":" + std::to_string(word) + "}";
  return noted(new int, " scalar:" + name, [=] { return json; });
}
void* aclCreateIntArray(const int64_t* values, uint64_t count) {
  const Text text = list_text(values, count);
  return noted(new int, " " + text, [=] { return text; });
}
}
