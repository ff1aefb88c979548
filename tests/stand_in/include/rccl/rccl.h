#pragma once
#include "../hip/hip_runtime.h"
#include "../stand_in/rccl.h"
