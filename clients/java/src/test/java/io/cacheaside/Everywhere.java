package io.cacheaside;

import java.lang.annotation.Retention;
import java.lang.annotation.RetentionPolicy;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.EnumSource;

/** Runs a test on both drivers, standalone and in a cluster. */
@Retention(RetentionPolicy.RUNTIME)
@ParameterizedTest
@EnumSource(Setup.class)
@interface Everywhere {}
