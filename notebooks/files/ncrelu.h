// Lesson 01. The two halves of one element.
#pragma once

inline double positive_part(double x) { return x > 0 ? x : 0; }
inline double negative_part(double x) { return x < 0 ? x : 0; }
