// torch's headers include this, and only its CUDA builds have it.
#pragma once
