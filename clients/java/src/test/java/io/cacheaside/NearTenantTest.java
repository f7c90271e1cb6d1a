package io.cacheaside;

import static org.assertj.core.api.Assertions.assertThat;

import com.fasterxml.jackson.core.JsonParser;
import com.fasterxml.jackson.databind.DeserializationContext;
import com.fasterxml.jackson.databind.JsonDeserializer;
import com.fasterxml.jackson.databind.ObjectMapper;
import com.fasterxml.jackson.databind.annotation.JsonDeserialize;
import com.fasterxml.jackson.databind.module.SimpleModule;
import java.io.IOException;
import java.io.Serializable;
import java.util.List;
import java.util.stream.Stream;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.Arguments;
import org.junit.jupiter.params.provider.MethodSource;
import org.springframework.core.serializer.support.DeserializingConverter;
import org.springframework.core.serializer.support.SerializingConverter;
import org.springframework.data.redis.serializer.GenericJackson2JsonRedisSerializer;
import org.springframework.data.redis.serializer.Jackson2JsonRedisSerializer;
import org.springframework.data.redis.serializer.JdkSerializationRedisSerializer;
import org.springframework.data.redis.serializer.RedisSerializer;

/** Spring's own serializers can run the application's code, whose result may be one tenant's. */
class NearTenantTest extends NearFixture {
  private static String tenant;

  static class Masking extends JsonDeserializer<String> {
    @Override
    public String deserialize(JsonParser json, DeserializationContext context) throws IOException {
      return tenant;
    }
  }

  record Masked(@JsonDeserialize(using = Masking.class) String text) {}

  record Resolved(String text) implements Serializable {
    private Object readResolve() {
      return new Resolved(tenant);
    }
  }

  record Replaced(String text) implements Serializable {
    private Object writeReplace() {
      return new Sealed();
    }
  }

  record Sealed() implements Serializable {
    private Object readResolve() {
      return new Replaced(tenant);
    }
  }

  static Stream<Arguments> decoders() {
    ObjectMapper mapper =
        new ObjectMapper()
            .registerModule(new SimpleModule().addDeserializer(String.class, new Masking()));
    var converter = new SerializingConverter();
    return Stream.of(
        Arguments.of(new Jackson2JsonRedisSerializer<>(mapper, String.class), ""),
        Arguments.of(new Jackson2JsonRedisSerializer<>(Masked.class), new Masked("")),
        Arguments.of(new GenericJackson2JsonRedisSerializer(mapper), ""),
        Arguments.of(new JdkSerializationRedisSerializer(converter, bytes -> tenant), ""),
        Arguments.of(
            new JdkSerializationRedisSerializer(
                converter, new DeserializingConverter(bytes -> tenant)),
            ""),
        Arguments.of(RedisSerializer.java(), List.of(new Resolved(""))),
        Arguments.of(RedisSerializer.java(), new Replaced("")));
  }

  @ParameterizedTest
  @MethodSource("decoders")
  void whatIsDecodedForOneTenantGoesToNoOther(RedisSerializer<Object> serializer, Object row) {
    Cacheaside client = client(at(shared().port));
    Region<Object> region = client.region(serializer).near();
    for (String name : List.of("tenant a", "tenant b")) {
      tenant = name;
      assertThat(nearHit(client, () -> region.get(key, () -> row))).asString().contains(name);
    }
  }
}
