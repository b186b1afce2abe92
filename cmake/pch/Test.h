// Precompiled for unit tests.
#pragma once

#include "Plain.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>
