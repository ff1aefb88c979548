#pragma once
#include "../stand_in/functions.h"
