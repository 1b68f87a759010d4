// What device code takes from <type_traits> and <limits>. A toolchain's own names in std come before these.
namespace tl_std {
template <class T, T v> struct integral_constant { static constexpr T value = v; };
template <bool v> using bool_constant = integral_constant<bool, v>;
using true_type = bool_constant<true>;
using false_type = bool_constant<false>;
template <bool, class T = void> struct enable_if {};
template <class T> struct enable_if<true, T> { using type = T; };
template <bool c, class T = void> using enable_if_t = typename enable_if<c, T>::type;
template <bool, class A, class B> struct conditional { using type = A; };
template <class A, class B> struct conditional<false, A, B> { using type = B; };
template <bool c, class A, class B> using conditional_t = typename conditional<c, A, B>::type;
#define TL_REMOVE(name, form)                                 \
  template <class T> struct name { using type = T; };         \
  template <class T> struct name<form> { using type = T; };   \
  template <class T> using name##_t = typename name<T>::type;
TL_REMOVE(remove_const, const T) TL_REMOVE(remove_volatile, volatile T) TL_REMOVE(remove_reference, T&)
template <class T> struct remove_reference<T&&> { using type = T; };
TL_REMOVE(remove_pointer, T*)
template <class T> struct remove_pointer<T* const> { using type = T; };
#undef TL_REMOVE
template <class T> using remove_cv = remove_const<remove_volatile_t<T>>;
template <class T> using remove_cv_t = typename remove_cv<T>::type;
template <class A, class B> struct is_same : false_type {};
template <class T> struct is_same<T, T> : true_type {};
template <class A, class B> constexpr bool is_same_v = is_same<A, B>::value;
template <class T, class... Any> constexpr bool is_among = (is_same_v<remove_cv_t<T>, Any> || ...);
#define TL_TRAIT(name, ...)                                    \
  template <class T> constexpr bool name##_v = __VA_ARGS__;    \
  template <class T> using name = bool_constant<name##_v<T>>;
TL_TRAIT(is_pointer, !is_same_v<remove_pointer_t<T>, T>)
TL_TRAIT(is_floating_point, is_among<T, f32, f64>)
TL_TRAIT(is_unsigned, is_among<T, bool, u8, u16, u32, u64, unsigned long>)
TL_TRAIT(is_signed, is_among<T, char, i8, i16, i32, i64, long, f32, f64>)
TL_TRAIT(is_arithmetic, is_signed_v<T> || is_unsigned_v<T>)
TL_TRAIT(is_integral, is_arithmetic_v<T> && !is_floating_point_v<T>)
#undef TL_TRAIT
template <class T> struct numeric_limits {
  static_assert(is_integral_v<T>, "numeric_limits is for integers, float and double");
  static __device__ constexpr T max() { return T(~0ull >> (64 - 8 * sizeof(T) + is_signed_v<T>)); }
  static __device__ constexpr T min() { return is_signed_v<T> ? T(-max() - 1) : 0; }
  static __device__ constexpr T lowest() { return min(); }
};
#define TL_LIMITS(T, largest, least, step, infinite, nan)                           \
  template <> struct numeric_limits<T> {                                            \
    static __device__ constexpr T max() { return largest; }                         \
    static __device__ constexpr T min() { return least; }                           \
    static __device__ constexpr T lowest() { return -largest; }                     \
    static __device__ constexpr T epsilon() { return step; }                        \
    static __device__ constexpr T infinity() { return __builtin_bit_cast(T, infinite); } \
    static __device__ constexpr T quiet_NaN() { return __builtin_bit_cast(T, nan); }     \
  };
TL_LIMITS(f32, 0x1.fffffep127f, 0x1p-126f, 0x1p-23f, 0x7f800000u, 0x7fc00000u)
TL_LIMITS(f64, 0x1.fffffffffffffp1023, 0x1p-1022, 0x1p-52, 0x7ffull << 52, 0xfffull << 51)
#undef TL_LIMITS
}  // namespace tl_std
namespace std { using namespace tl_std; }
