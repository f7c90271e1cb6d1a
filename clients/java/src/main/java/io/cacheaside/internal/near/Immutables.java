package io.cacheaside.internal.near;

import java.lang.reflect.Field;
import java.lang.reflect.Modifier;
import java.math.BigDecimal;
import java.math.BigInteger;
import java.time.ZoneId;
import java.time.temporal.TemporalAccessor;
import java.time.temporal.TemporalAmount;
import java.util.Collection;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.Set;
import java.util.UUID;
import java.util.stream.Stream;
import org.springframework.util.ReflectionUtils;

/** Objects that no caller can change. It goes by what an object holds, not by declared types. */
final class Immutables {
  private static final int MOST_DEPTH = 16;

  // Exact classes, because BigDecimal and BigInteger can be extended.
  private static final Set<Class<?>> PLAIN =
      Set.of(
          String.class,
          Boolean.class,
          Character.class,
          Byte.class,
          Short.class,
          Integer.class,
          Long.class,
          Float.class,
          Double.class,
          BigDecimal.class,
          BigInteger.class,
          UUID.class);

  /**
   * Fields, because an accessor may return something else. Empty for a type that is never shared.
   */
  private static final ClassValue<Optional<List<Field>>> FIELDS =
      new ClassValue<>() {
        @Override
        protected Optional<List<Field>> computeValue(Class<?> type) {
          List<Field> fields =
              Stream.of(type.getDeclaredFields())
                  .filter(
                      field ->
                          !Modifier.isStatic(field.getModifiers())
                              && !field.getType().isPrimitive())
                  .toList();
          return !decodesItself(type) && fields.stream().allMatch(Field::trySetAccessible)
              ? Optional.of(fields)
              : Optional.empty();
        }
      };

  private Immutables() {}

  static boolean includes(Object value) {
    return includes(value, MOST_DEPTH);
  }

  private static boolean includes(Object value, int depth) {
    if (value == null
        || PLAIN.contains(value.getClass())
        || value instanceof Enum<?>
        || isTime(value)) {
      return true;
    }
    Stream<?> parts = depth == 0 ? null : partsOf(value);
    return parts != null && parts.allMatch(part -> includes(part, depth - 1));
  }

  /** These hooks of JDK serialization may give each caller something else. */
  private static boolean decodesItself(Class<?> record) {
    return Stream.of("readResolve", "writeReplace")
        .anyMatch(hook -> ReflectionUtils.findMethod(record, hook) != null);
  }

  private static boolean isTime(Object value) {
    return "java.time".equals(value.getClass().getPackageName())
        && (value instanceof TemporalAccessor
            || value instanceof TemporalAmount
            || value instanceof ZoneId);
  }

  /** Null unless it is a record, or what List.of, Set.of or Map.of makes. */
  private static Stream<?> partsOf(Object value) {
    if (value instanceof Record) {
      return FIELDS
          .get(value.getClass())
          .map(fields -> fields.stream().map(field -> ReflectionUtils.getField(field, value)))
          .orElse(null);
    }
    if (!value.getClass().getName().startsWith("java.util.ImmutableCollections$")) {
      return null;
    }
    if (value instanceof Map<?, ?> map) {
      return Stream.concat(map.keySet().stream(), map.values().stream());
    }
    return value instanceof Collection<?> many ? many.stream() : null;
  }
}
