// How the other libraries put work on a stream, with no call that a recorder wraps.
#pragma once
#include <functional>

#include "stand_in/types.h"

namespace stand_in {
using Work = std::function<void()>;
Error submit(Stream stream, Work work);
}  // namespace stand_in
