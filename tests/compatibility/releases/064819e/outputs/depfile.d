out\ put.so: \
  {here}/a\ b\#$$.cpp \
  {here}/include/base.h \
  /usr/include/stdc-predef.h
{here}/a\ b\#$$.cpp:
{here}/include/base.h:
/usr/include/stdc-predef.h:
