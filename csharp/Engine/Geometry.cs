using System;
using System.Collections.Generic;
using Numerics = System.Numerics;

namespace UnityEngine
{
    public partial struct Vector3
    {
        public float x, y, z;

        public Vector3(float x, float y, float z) => (this.x, this.y, this.z) = (x, y, z);

        public static Vector3 one => new Vector3(1f, 1f, 1f);

        public static Vector3 operator *(Vector3 a, float scale) => From(a.Raw * scale);

        public static float Distance(Vector3 a, Vector3 b) => Numerics.Vector3.Distance(a.Raw, b.Raw);

        internal Numerics.Vector3 Raw => new Numerics.Vector3(x, y, z);

        internal static Vector3 From(Numerics.Vector3 raw) => new Vector3(raw.X, raw.Y, raw.Z);
    }

    public partial struct Quaternion
    {
        internal Numerics.Quaternion Raw;

        public static Quaternion identity => Euler(0f, 0f, 0f);

        public static Quaternion Euler(float x, float y, float z) => new Quaternion
        {
            Raw = Numerics.Quaternion.CreateFromYawPitchRoll(y / Mathf.Rad2Deg, x / Mathf.Rad2Deg, z / Mathf.Rad2Deg),
        };
    }

    public static partial class Mathf
    {
        public const float PI = MathF.PI;
        public const float Rad2Deg = 57.29578f;

        public static float Sin(float angle) => MathF.Sin(angle);

        public static float Cos(float angle) => MathF.Cos(angle);

        public static float Clamp(float value, float min, float max) => Math.Clamp(value, min, max);

        public static float Lerp(float from, float to, float share) => from + (to - from) * Clamp(share, 0f, 1f);
    }

    public sealed partial class Transform : Component
    {
        internal readonly List<Transform> Children = new List<Transform>();

        public Transform parent { get; private set; }
        public Vector3 localPosition { get; set; }
        public Vector3 localScale { get; set; } = Vector3.one;
        public Quaternion localRotation { get; set; } = Quaternion.identity;
        public Vector3 position => parent == null ? localPosition : parent.TransformPoint(localPosition);

        public void SetParent(Transform parent, bool worldPositionStays)
        {
            if (worldPositionStays || this.parent != null)
            {
                throw new NotSupportedException("The stand-in only gives a root a parent, keeping its local pose.");
            }
            this.parent = parent;
            parent.Children.Add(this);
        }

        Vector3 TransformPoint(Vector3 point)
        {
            var moved = Vector3.From(localPosition.Raw + Numerics.Vector3.Transform(point.Raw * localScale.Raw, localRotation.Raw));
            return parent == null ? moved : parent.TransformPoint(moved);
        }
    }
}
