// What kernels call for shared memory's 32-bit addresses, and for asynchronous copies to it.
#pragma once

#include "accesses.h"

namespace opbook::sim {

// Arrays lie far apart here, so each gets a window of the 32-bit addresses. An address keeps its
// pointer's low bits, on which alignment and swizzles depend.
constexpr int kWindowBits = 22;
constexpr uintptr_t kWindowMargin = 1 << 20;

uint32_t opbook_shared_address(const volatile void* pointer) {
  device_thread("__cvta_generic_to_shared", OPBOOK_CALLER);
  std::vector<uintptr_t>& windows = here.block->windows;
  const auto address = reinterpret_cast<uintptr_t>(pointer);
  const uintptr_t start = (address & -kWindowMargin) - kWindowMargin;
  const size_t number = std::find(windows.begin(), windows.end(), start) - windows.begin();
  if (number + 1 >= 1 << (32 - kWindowBits)) return 0;  // most of them are not shared memory's
  if (number == windows.size()) windows.push_back(start);
  return ((number + 1) << kWindowBits) + (address - start);
}

void* opbook_shared_pointer(uint32_t address) {
  const Caller caller = OPBOOK_CALLER;
  device_thread("__cvta_shared_to_generic", caller);
  const size_t number = (address >> kWindowBits) - size_t{1};
  if (number >= here.block->windows.size()) {
    Finding("bad-pointer")
        .at(caller)
        .says(
            "uses 0x%x as an address in shared memory, and it is none. "
            "__cvta_generic_to_shared makes one from a pointer",
            address)
        .stop(cudaErrorIllegalAddress);
  }
  return reinterpret_cast<void*>(here.block->windows[number] + address % (1 << kWindowBits));
}

void opbook_begin_copy(const void* from, size_t given, size_t alignment) {
  const Caller caller = OPBOOK_CALLER;
  device_thread("an asynchronous copy", caller);
  if (launch.is_fast || !given) return;
  const auto address = reinterpret_cast<uintptr_t>(from);
  if (address % alignment) report_misaligned(address, alignment, caller);
  check_access(from, given, Kind::read, caller, Purpose::copy);
}

void opbook_end_copy(void* to, const void* from, size_t size, size_t given, const void* barrier) {
  const Caller caller = OPBOOK_CALLER;
  const auto address = reinterpret_cast<uintptr_t>(to);
  if (given > size) {
    Finding("out-of-bounds")
        .at(caller)
        .says("asks a copy of %zu bytes to read %zd", size, given)
        .stop(cudaErrorIllegalInstruction);
  }
  if (!launch.is_fast) {
    if (address % size) report_misaligned(address, size, caller);
    check_access(to, size, Kind::write, caller, Purpose::copy);
    Array* array = array_holding(address, size);
    if (array && array->space == Space::shared) {
      if (array->awaited.size() < array->bytes) array->awaited.resize(array->bytes), sites.clear();
      if (launch.is_counted) ++profile.of(id_of(line_of(caller))).copies;
      if (launch.is_traced) traffic.set_last_value(from, given);
      return copies.issue({array, address - array->start(), size, given, from, barrier,
                           stamp_bits_of(line_of(caller))});
    }
  }
  std::memmove(to, from, given), std::memset(static_cast<char*>(to) + given, 0, size - given);
  if (!launch.is_fast) carry_unwritten(to, nullptr, size), carry_unwritten(to, from, given);
}

void opbook_commit_copies() {
  device_thread("an asynchronous copy", OPBOOK_CALLER);
  if (!launch.is_fast) copies.commit();
}

void opbook_wait_for_copies(int groups_left) {
  device_thread("an asynchronous copy", OPBOOK_CALLER);
  if (!launch.is_fast) copies.wait_for_all_but(groups_left);
}

}  // namespace opbook::sim
