package io.cacheaside.internal.near;

import java.util.Set;
import org.springframework.beans.DirectFieldAccessor;
import org.springframework.core.serializer.DefaultDeserializer;
import org.springframework.core.serializer.support.DeserializingConverter;
import org.springframework.data.redis.serializer.JdkSerializationRedisSerializer;
import org.springframework.data.redis.serializer.RedisSerializationContext.SerializationPair;
import org.springframework.data.redis.serializer.RedisSerializer;
import org.springframework.data.redis.serializer.StringRedisSerializer;

/**
 * Which serializers give every caller the same result. The application's code may decrypt or mask
 * by the caller's tenant, so what it has decoded for one must not go to another.
 *
 * <p>Jackson's are not among them. Modules, mix-ins, handlers and annotations all bring such code
 * in, and a mapper cannot be asked whether it has any.
 */
public final class Serializers {
  private static final Set<Class<?>> DECODERS =
      Set.of(StringRedisSerializer.class, DefaultDeserializer.class);

  /** These are as stock as the deserializer that they were given. */
  private static final Set<Class<?>> WRAPPERS =
      Set.of(JdkSerializationRedisSerializer.class, DeserializingConverter.class);

  /** A serializer of ours that leaves the decoding to a pair of Spring's. */
  public interface Delegating {
    boolean isStock();
  }

  private Serializers() {}

  static boolean isStock(Object serializer) {
    if (serializer instanceof Delegating ours) {
      return ours.isStock();
    }
    return serializer != null
        && (DECODERS.contains(serializer.getClass())
            || WRAPPERS.contains(serializer.getClass()) && holdsStock(serializer, "deserializer"));
  }

  public static boolean readsWithStock(SerializationPair<?> pair) {
    return isSprings(pair)
        && isSprings(pair.getReader())
        && holdsStock(pair.getReader(), "serializer");
  }

  /** Spring has no getters for these fields. */
  private static boolean holdsStock(Object owner, String field) {
    DirectFieldAccessor fields = new DirectFieldAccessor(owner);
    return fields.isReadableProperty(field) && isStock(fields.getPropertyValue(field));
  }

  private static boolean isSprings(Object object) {
    return object != null
        && RedisSerializer.class.getPackageName().equals(object.getClass().getPackageName());
  }
}
