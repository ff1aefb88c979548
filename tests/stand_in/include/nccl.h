#pragma once
#include "cuda_runtime.h"
#include "stand_in/rccl.h"
